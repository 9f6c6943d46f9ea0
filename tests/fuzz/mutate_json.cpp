#include "tests/fuzz/mutate_json.hpp"

#include <fmt/core.h>

#include "tests/fuzz/json_spans.hpp"

namespace moe::fuzz {
namespace {

// clang-format off
constexpr const char* kEdgeNumbers[] = {
    "0", "-0.0", "-1", "0.5", "1.0", "255", "1000", "1024", "65504", "65536", "1048576",
    "2147483647", "2147483648", "4294967296", "1099511627776", "9007199254740993",
    "9223372036854775807", "-9223372036854775808", "18446744073709551615", "18446744073709551616",
    "1e-30", "9.999999e29", "1e30", "1e-45", "3.4e38", "5e-324", "1.7e308", "-1.7e308", "1e999"};
constexpr const char* kOddValues[] = {
    "null", "true", "false", "[]", "{}", "[[]]", "[null]", "[{}]", R"("")", R"(" ")", R"("*")",
    R"("\u0000")", R"("\ud800")", R"("\ud83d\ude00")", "\"\xFF\xC0\"", R"("a #2")", R"("a/b/c")",
    R"("</script>]]>&|{}\u001b[2J\n")", R"("/*DATA*/")", R"("*?*?*?*?*?*?*?*?*?*?x")"};
// clang-format on

std::string some_number(Dice& dice) {
  return dice.one_in(2) ? dice.pick(kEdgeNumbers) : std::to_string(dice.below(10));
}

std::string value_like(std::string_view old, Dice& dice) {
  if (old == "true" || old == "false") return old == "true" ? "false" : "true";
  const bool is_number = old.find_first_of("-0123456789") == 0;
  return is_number != dice.one_in(8) ? some_number(dice) : dice.pick(kOddValues);
}

std::string value_for(const Field& field, Dice& dice) {
  if (field.kind == Field::Kind::kFlag) return dice.one_in(2) ? "true" : "false";
  if (field.kind == Field::Kind::kChoice) return '"' + dice.pick(field.choices) + '"';
  if (dice.one_in(4)) return fmt::format("{}", dice.one_in(2) ? field.least : field.most);
  return some_number(dice);
}

std::string counting_list(Dice& dice) {
  std::string list = "[1";
  for (size_t last = dice.below(9), i = 2; i <= last; ++i) list += fmt::format(",{}", i);
  return list + "]";
}

std::string without(std::string_view text, std::string_view entry) {
  size_t first = entry.data() - text.data();
  size_t end = first + entry.size();
  if (text.substr(end).starts_with(',')) {
    ++end;
  } else if (const size_t before = text.substr(0, first).find_last_not_of(" \n");
             before != std::string_view::npos && text[before] == ',') {
    first = before;
  }
  return std::string(text).erase(first, end - first);
}

std::string with_graft(std::string_view text, const JsonSpan& place, std::string_view donor,
                       Dice& dice) {
  const bool adds = dice.one_in(2);
  std::vector<JsonSpan> fitting;
  for (const JsonSpan& span : find_spans(donor)) {
    const bool may_differ = adds && !span.is_item();
    if (span.is_item() == place.is_item() && span.parent == place.parent &&
        (may_differ || span.key == place.key)) {
      fitting.push_back(span);
    }
  }
  if (fitting.empty()) return without(text, place.whole);
  const std::string_view graft = dice.pick(fitting).whole;
  return replaced(text, place.whole,
                  adds ? fmt::format("{},{}", place.whole, graft) : std::string(graft));
}

// Sums overflow, and series become flat, only if many values change together.
std::string with_all_alike(std::string_view text, const std::vector<JsonSpan>& spans,
                           std::string_view key, const std::string& value) {
  std::string changed(text);
  for (auto span = spans.rbegin(); span != spans.rend(); ++span) {
    if (span->key == key && span->value.find_first_of("[{") != 0) {
      changed.replace(span->value.data() - text.data(), span->value.size(), value);
    }
  }
  return changed;
}

std::string as_utf16(std::string_view text, bool big_endian) {
  std::string wide = big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char c : text) wide += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  return wide;
}

}  // namespace

std::string mutate_json(const std::string& text, const std::string& donor, Dice& dice) {
  const std::vector<JsonSpan> spans = find_spans(text);
  if (spans.empty() || dice.one_in(30)) return damage_bytes(text, dice);
  if (dice.one_in(100)) return as_utf16(text, dice.one_in(2));
  const JsonSpan& span = dice.pick(spans);
  if (dice.one_in(20)) return replaced(text, span.value, counting_list(dice));
  switch (dice.below(8)) {
    case 0:
      return without(text, span.whole);
    case 1:
      return replaced(text, span.whole, fmt::format("{0},{0}", span.whole));
    case 2:
      return with_all_alike(text, spans, span.key, value_like(span.value, dice));
    case 3:
    case 4:
      return with_graft(text, span, donor, dice);
    default:
      return replaced(text, span.value, value_like(span.value, dice));
  }
}

std::string set_a_field(std::string_view text, std::string_view object,
                        const std::vector<Field>& fields, Dice& dice) {
  const Field& field = dice.pick(fields);
  const std::string value = value_for(field, dice);
  const std::vector<JsonSpan> spans = find_spans(object);
  for (const JsonSpan& span : spans) {
    if (span.key == field.name) return replaced(text, span.value, value);
  }
  return replaced(text, object.substr(0, 1),
                  fmt::format(R"({{"{}":{}{})", field.name, value, spans.size() > 1 ? "," : ""));
}

std::string damage_bytes(std::string bytes, Dice& dice) {
  const size_t at = dice.below(bytes.size() + 1);
  if (dice.one_in(4)) return bytes.erase(at);
  const size_t dropped = dice.below(3);
  return bytes.replace(at, dropped, 1, static_cast<char>(dice.below(256)));
}

}  // namespace moe::fuzz
