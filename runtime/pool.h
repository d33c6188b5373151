// Keeps costly objects, such as memory that has been faulted in, for their next use.

#ifndef GEMMSMITH_RUNTIME_POOL_H_
#define GEMMSMITH_RUNTIME_POOL_H_

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/status_macros.h"

namespace gemmsmith {

// Thread-safe.
template <typename T>
class Pool {
 public:
  // At most `capacity` objects lie idle.
  explicit Pool(size_t capacity) : idle_(std::make_shared<Idle>(capacity)) {}

  // The object that came back last, which is the likeliest to be in cache, or else a new one. It
  // comes back when the result is released, and may outlive the pool.
  absl::StatusOr<std::shared_ptr<T>> Take(
      absl::FunctionRef<absl::StatusOr<std::shared_ptr<T>>()> make) {
    std::shared_ptr<T> object = idle_->Pop();
    if (object == nullptr) {
      GS_ASSIGN_OR_RETURN(object, make());
    }
    T* address = object.get();
    return std::shared_ptr<T>(
        address, [object = std::move(object), idle = std::weak_ptr(idle_)](T* /*address*/) mutable {
          if (const std::shared_ptr<Idle> alive = idle.lock()) alive->Push(std::move(object));
        });
  }

  void ForEachIdle(absl::FunctionRef<void(T*)> visit) { idle_->ForEach(visit); }

 private:
  class Idle {
   public:
    explicit Idle(size_t capacity) : capacity_(capacity) {}

    std::shared_ptr<T> Pop() {
      const std::scoped_lock lock(mutex_);
      if (objects_.empty()) return nullptr;
      std::shared_ptr<T> object = std::move(objects_.back());
      objects_.pop_back();
      return object;
    }

    void Push(std::shared_ptr<T> object) {
      const std::scoped_lock lock(mutex_);
      if (objects_.size() < capacity_) objects_.push_back(std::move(object));
    }

    void ForEach(absl::FunctionRef<void(T*)> visit) {
      const std::scoped_lock lock(mutex_);
      for (const std::shared_ptr<T>& object : objects_) visit(object.get());
    }

   private:
    size_t capacity_;
    std::mutex mutex_;
    std::vector<std::shared_ptr<T>> objects_;
  };

  std::shared_ptr<Idle> idle_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_POOL_H_
