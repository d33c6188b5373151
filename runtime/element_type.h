// Element types, and conversions of single elements on the host.

#ifndef GEMMSMITH_RUNTIME_ELEMENT_TYPE_H_
#define GEMMSMITH_RUNTIME_ELEMENT_TYPE_H_

#include <cstdint>

#include "absl/strings/string_view.h"
#include "proto/problem.pb.h"

namespace gemmsmith {

using ElementType = proto::ElementType;

int64_t ByteWidth(ElementType type);
bool IsFloat(ElementType type);
inline bool IsByte(ElementType type) { return type == proto::I8 || type == proto::U8; }

// As MLIR spells it: "f32", "ui8", "i1".
absl::string_view ElementTypeName(ElementType type);

// The distance from 1 to the next value of a floating-point type; 0 for the others.
double Epsilon(ElementType type);

double LoadElement(ElementType type, const void* data, int64_t index);

// Floats round to the nearest even value. Integers truncate and saturate, and take NaN as 0.
void StoreElement(ElementType type, void* data, int64_t index, double value);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_ELEMENT_TYPE_H_
