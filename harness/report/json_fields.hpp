// A record lists its fields once, in a function `list_fields(JsonFields&, Record&)`. That list both
// writes the record, in its order, and reads it back.
#pragma once

#include <nlohmann/json.hpp>

#include "harness/core/json.hpp"

namespace moe {

// Each method reads one field if there is a `source`, and otherwise writes `format(value)`.
struct JsonFields {
  const Json* source = nullptr;
  Json written = {};  // ignored after reading, so a field that is only written may be set here

  template <class Format = std::identity>
  void required(const char* key, auto& value, Format format = {}) {
    if (source != nullptr) return read_required(*source, key, value);
    written[key] = format(value);
  }

  // Written only if `wanted`.
  template <class Format = std::identity>
  void only_if(bool wanted, const char* key, auto& value, Format format = {}) {
    if (source != nullptr) return read_optional(*source, key, value);
    if (wanted) written[key] = format(value);
  }

  // Always written, but a file may lack it.
  template <class Format = std::identity>
  void optional(const char* key, auto& value, Format format = {}) {
    only_if(true, key, value, format);
  }

  // Written unless it is empty, false or zero.
  void if_set(const char* key, auto& value) {
    if constexpr (requires { value.empty(); }) {
      only_if(!value.empty(), key, value);
    } else {
      only_if(static_cast<bool>(value), key, value);
    }
  }
};

template <class T>
concept JsonRecord = requires(JsonFields& json, T& record) { list_fields(json, record); };

template <JsonRecord T>
void to_json(Json& json, const T& record) {
  JsonFields fields;
  list_fields(fields, const_cast<T&>(record));  // with no source, nothing is changed
  json = std::move(fields.written);
}

void read_value(const Json& json, std::string_view /*key*/, JsonRecord auto& record) {
  JsonFields fields{&json};
  list_fields(fields, record);
}

}  // namespace moe
