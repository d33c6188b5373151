// cuDNN's descriptors, and an interpreter for the graphs that they make.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_CUDNN_GRAPH_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_CUDNN_GRAPH_H_

#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/cuda_stand_in/driver.h"

namespace gemmsmith::stand_in {

struct Descriptor {
  struct Attribute {
    int type = 0;
    std::string bytes;
    std::vector<std::shared_ptr<const Descriptor>> parts;
  };

  // Empty if it has not been set.
  template <typename T = int64_t>
  std::vector<T> Values(int name) const {
    if (!attributes.contains(name)) return {};
    const std::string& bytes = attributes.at(name).bytes;
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }

  template <typename T = int64_t>
  T Value(int name) const {
    return attributes.contains(name) ? Values<T>(name).front() : T();
  }

  const auto& Parts(int name) const { return attributes.at(name).parts; }
  const Descriptor& Part(int name) const { return *Parts(name).front(); }

  int kind = 0;
  bool finalized = false;
  std::map<int, Attribute> attributes;
};

// The tensors that are neither virtual nor passed by value.
std::vector<const Descriptor*> StoredTensors(const Descriptor& graph);

// Declines what the real library has no engine for.
Outcome CheckGraph(const Descriptor& graph);

struct Arguments {
  std::map<int64_t, DevicePointer> addresses;  // These go by the tensors' ids.
  std::map<int64_t, float> values;
  bool tf32 = false;
};

Outcome RunGraph(const Descriptor& graph, const Arguments& arguments, Memory& memory);

}  // namespace gemmsmith::stand_in

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_CUDNN_GRAPH_H_
