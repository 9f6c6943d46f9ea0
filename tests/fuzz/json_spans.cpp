#include "tests/fuzz/json_spans.hpp"

#include <algorithm>

namespace moe::fuzz {
namespace {

constexpr int kDeepestScan = 64;

class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  std::vector<JsonSpan> run() {
    scan_entries("", 0);
    return std::move(spans_);
  }

 private:
  bool skip_gap() {
    while (true) {
      at_ = std::min(text_.find_first_not_of(" \t\r\n,", at_), text_.size());
      if (!text_.substr(at_).starts_with("//")) return at_ < text_.size();
      at_ = text_.find('\n', at_);
    }
  }

  std::string_view since(size_t start) const { return text_.substr(start, at_ - start); }

  void scan_value(std::string_view key, int depth) {
    const char first = text_[at_++];
    if (first == '"') {
      while (at_ < text_.size() && text_[at_] != '"') at_ += text_[at_] == '\\' ? 2 : 1;
      ++at_;
    } else if (first != '{' && first != '[') {
      at_ = text_.find_first_of(" \t\r\n,]}", at_);
    } else if (depth < kDeepestScan) {
      scan_entries(key, depth + 1);
      ++at_;
    }
    at_ = std::min(at_, text_.size());
  }

  void scan_entries(std::string_view owner, int depth) {
    while (skip_gap() && text_[at_] != '}' && text_[at_] != ']') {
      const size_t start = at_;
      scan_value(owner, depth);
      const std::string_view first = since(start);
      if (first.size() < 2 || !text_.substr(at_).starts_with(':')) {
        spans_.push_back({owner, "", first, first});
        continue;
      }
      ++at_;
      if (!skip_gap()) return;
      const std::string_view key = first.substr(1, first.size() - 2);
      const size_t value_start = at_;
      scan_value(key, depth);
      spans_.push_back({key, owner, since(value_start), since(start)});
    }
  }

  std::string_view text_;
  size_t at_ = 0;
  std::vector<JsonSpan> spans_;
};

}  // namespace

std::vector<JsonSpan> find_spans(std::string_view text) { return Scanner(text).run(); }

std::string_view text_of(const std::vector<JsonSpan>& spans, std::string_view key) {
  for (const JsonSpan& span : spans) {
    if (span.key == key && span.value.starts_with('"')) {
      return span.value.substr(1, span.value.size() - 2);
    }
  }
  return {};
}

std::string replaced(std::string_view text, std::string_view part, std::string_view by) {
  const size_t first = part.data() - text.data();
  return std::string(text.substr(0, first)).append(by).append(text.substr(first + part.size()));
}

std::vector<std::string> with_each_item_alone(std::string_view text, std::string_view key) {
  std::string_view list;
  std::vector<std::string> texts;
  for (const JsonSpan& span : find_spans(text)) {
    if (span.key != key) continue;
    if (span.is_item()) {
      texts.push_back("[" + std::string(span.value) + "]");
    } else {
      list = span.value;
    }
  }
  for (std::string& item : texts) item = replaced(text, list, item);
  return texts;
}

}  // namespace moe::fuzz
