// The axes over which a matrix of windows numbers its rows and its columns (proto/problem.proto).

#ifndef GEMMSMITH_RUNTIME_AXES_H_
#define GEMMSMITH_RUNTIME_AXES_H_

#include <algorithm>
#include <cstdint>

#include "proto/problem.pb.h"

namespace gemmsmith {

using StridedAxes = google::protobuf::RepeatedPtrField<proto::Axis>;

inline bool HoldsWindows(const proto::MatrixLayout& layout) {
  return !layout.column_axes().empty();
}

// Of a row or a column, in elements. `stride` serves where there are no axes.
inline int64_t OffsetAlong(const StridedAxes& axes, int64_t stride, int64_t index) {
  if (axes.empty()) return index * stride;
  int64_t offset = 0;
  for (int i = axes.size() - 1; i > 0; --i) {
    offset += index % axes[i].size() * axes[i].stride();
    index /= axes[i].size();
  }
  return offset + index * axes[0].stride();
}

// How many of the rows or columns from `index` to `end` follow it at the last axis's stride.
inline int64_t RunAlong(const StridedAxes& axes, int64_t index, int64_t end) {
  if (axes.empty()) return end - index;
  const int64_t size = axes.rbegin()->size();
  return std::min(end - index, size - index % size);
}

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_AXES_H_
