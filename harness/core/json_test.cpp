#include "harness/core/json.hpp"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "harness/core/errors.hpp"

namespace moe {
namespace {

std::string json_error(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

std::string parse_error(const std::string& text) {
  return json_error([&] { parse_json(text); });
}

std::string utf16_bytes(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    const auto high = static_cast<char>(unit / 256);
    const auto low = static_cast<char>(unit % 256);
    bytes += big_endian ? std::string{high, low} : std::string{low, high};
  }
  return bytes;
}

TEST(Json, ValuesAndTheOrderOfKeysSurvive) {
  const std::string text =
      R"({"z":[1,-2,0.5,18446744073709551615,[],{}],"a":{"z":null,"y":[true,{"z":""}]},"":"é"})";
  EXPECT_EQ(dump_json(parse_json(text)), text);
  EXPECT_EQ(parse_json("7"), 7);
}

TEST(Json, TakesWhatEditorsSave) {
  const Json wanted = {{"a", "名🙂//"}};
  EXPECT_EQ(parse_json("\uFEFF// note\r\n{\"a\": /* note */ \"名🙂//\"}\r\n"), wanted);
  for (const bool big_endian : {false, true}) {
    const std::string bytes = utf16_bytes(u"\uFEFF{\"a\": \"名🙂//\"}", big_endian);
    EXPECT_EQ(parse_json(bytes), wanted);
    EXPECT_EQ(parse_damaged_json(bytes), wanted);
    EXPECT_EQ(parse_error(bytes + " "), "the UTF-16 text is cut short");
  }
}

TEST(Json, OnlyDamagedTextIsMended) {
  for (const auto& [damaged, mended] : std::vector<std::pair<std::string, std::string>>{
           {"\"a\xff\"", "a\uFFFD"},
           {R"("\ud800")", "\uFFFD"},
           {R"("\uDE42\uD83D\uD83D\uDE42")", "\uFFFD\uFFFD🙂"},
           {R"("\\ud800\ud800\n")", "\\ud800\uFFFD\n"}}) {
    EXPECT_EQ(parse_damaged_json(damaged), mended);
    EXPECT_TRUE(parse_error(damaged).starts_with("not valid JSON: ")) << damaged;
  }
  EXPECT_EQ(parse_damaged_json(utf16_bytes(u"\uFEFF\"\xDC00\"", false)), "\uFFFD");
}

TEST(Json, BadDocumentsAreNamed) {
  EXPECT_EQ(parse_error(" \r\n"), "the JSON is empty");
  EXPECT_EQ(parse_error(R"([{"a":1,"b":{"a":2},"a":3}])"), R"(the key "a" appears twice)");
  EXPECT_TRUE(parse_error("{}\n x").starts_with("not valid JSON: parse error at line 2"));
}

TEST(Json, DepthAndKeysAreLimited) {
  const std::string deepest = std::string(kMaxJsonDepth, '[') + std::string(kMaxJsonDepth, ']');
  EXPECT_EQ(dump_json(parse_json(deepest)), deepest);
  EXPECT_EQ(parse_error("[" + deepest + "]"), "JSON is nested deeper than the limit of 32 levels");
  std::string wide = "{";
  for (size_t i = 0; i <= kMaxJsonKeys; ++i) wide += fmt::format(R"("{}":0,)", i);
  EXPECT_EQ(parse_error(wide), "a JSON object has more than the limit of 32768 keys");
}

TEST(Json, OnlyTheNamedTopLevelListIsStreamed) {
  Json taken = Json::array();
  const StreamedList streamed{"a", [&](const Json& item) { taken.push_back(item); }};
  const auto rest = [&](const char* text) { return dump_json(parse_damaged_json(text, streamed)); };
  EXPECT_EQ(rest(R"({"b":{"a":[1]},"a":[2,{"a":[3]},[4]],"c":[5]})"),
            R"({"b":{"a":[1]},"a":[],"c":[5]})");
  EXPECT_EQ(rest(R"({"a":{"b":6}})"), R"({"a":{"b":6}})");
  EXPECT_EQ(rest(R"([["a",7]])"), R"([["a",7]])");
  EXPECT_EQ(dump_json(taken), R"([2,{"a":[3]},[4]])");
}

TEST(Json, MembersAreReadWithTheirTypesChecked) {
  const Json json =
      parse_json(R"({"none":null,"minus":-1,"huge":9223372036854775808,"l":[1,2.5]})");
  int count = 7;
  read_optional(json, "none", count);
  read_optional(json, "absent", count);
  EXPECT_EQ(count, 7);
  read_required(json, "huge", count);
  EXPECT_EQ(count, INT32_MAX / 2);
  std::vector<double> numbers;
  read_required(json, "l", numbers);
  EXPECT_EQ(numbers, (std::vector{1.0, 2.5}));

  const auto error = [&](const char* key, auto to) {
    return json_error([&] { read_required(json, key, to); });
  };
  EXPECT_EQ(error("absent", 0), "'absent' is missing");
  EXPECT_EQ(error("none", false), "'none' must be true or false, not null");
  EXPECT_EQ(error("minus", uint64_t{0}), "'minus' must be a count, not -1");
  EXPECT_EQ(error("huge", int64_t{0}), "'huge' must be a whole number, not 9223372036854775808");
  EXPECT_EQ(error("minus", numbers), "'minus' must be a list, not -1");
  EXPECT_EQ(error("l", std::vector<int>()), "'l' must be a count, not 2.5");
}

}  // namespace
}  // namespace moe
