#include "runtime/cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <vector>

namespace gemmsmith {
namespace {

// Two lines, since x86 prefetches them in pairs and some ARM cores have 128-byte lines.
constexpr size_t kCacheLine = 128;

// Waking a sleeper takes 50 to 100 us. Spinning for ten times that covers the serial ops between
// two loops, and bounds the cost of a wake-up to a tenth of the gap that caused it.
constexpr std::chrono::microseconds kSpinTime{1000};

// Pauses take 10 to 40 ns, so a spinning thread offers its core to others every 10 to 40 us.
constexpr int kPausesPerYield = 1024;

// A queue holds its two ends in one 64-bit word.
constexpr int64_t kMaxParts = int64_t{1} << 31;

// Every worker looks at every slot, so their number must not grow with the threads. A caller that
// finds none free runs its loop alone, while the workers are kept busy by the others.
constexpr int kMaxOpenLoops = 32;

void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Spins for a short while. Returns whether `done` came true.
template <typename Condition>
bool Spin(Condition done) {
  for (int i = 0; i < kPausesPerYield; ++i) {
    if (done()) return true;
    Pause();
  }
  std::this_thread::yield();
  return false;
}

// Some parts of one task. Parts are counted through all the tasks of a loop.
struct Piece {
  uint32_t first;
  uint32_t count;
  bool is_last;  // Of its queue.
};

// The parts that one worker has yet to start.
class alignas(kCacheLine) WorkQueue {
 public:
  void Reset(uint64_t begin, uint64_t end) {
    ends_.store(end << 32 | begin, std::memory_order_relaxed);
  }

  // Takes a task, or half of what is left if that is less.
  std::optional<Piece> Take(bool front, uint32_t parts) {
    uint64_t ends = ends_.load(std::memory_order_relaxed);
    while (true) {
      const auto begin = static_cast<uint32_t>(ends);
      const auto end = static_cast<uint32_t>(ends >> 32);
      if (begin == end) return std::nullopt;
      const uint32_t in_task = front ? parts - begin % parts : (end - 1) % parts + 1;
      const uint32_t count = std::clamp((end - begin) / 2, 1U, in_task);
      const uint64_t rest = front ? ends + count : ends - (uint64_t{count} << 32);
      if (ends_.compare_exchange_weak(ends, rest, std::memory_order_relaxed)) {
        return Piece{front ? begin : end - count, count, count == end - begin};
      }
    }
  }

 private:
  std::atomic<uint64_t> ends_{0};
};

// The queues that may still hold work, a bit for each. A thief finds a victim here, and so does not
// try each empty queue in turn.
class QueueSet {
 public:
  void SetWord(int word, uint64_t bits) { words_[word].store(bits, std::memory_order_relaxed); }

  void Remove(int queue) {
    words_[queue / 64].fetch_and(~(uint64_t{1} << queue % 64), std::memory_order_relaxed);
  }

  // The first from `start` on, going round the `size` queues. Thieves thus spread out.
  std::optional<int> FirstFrom(int start, int size) const {
    const int words = (size + 63) / 64;
    for (int i = 0; i <= words; ++i) {
      const int word = (start / 64 + i) % words;
      const uint64_t wanted = ~uint64_t{0} << (i == 0 ? start % 64 : 0);
      const uint64_t bits = words_[word].load(std::memory_order_relaxed) & wanted;
      if (bits != 0) return word * 64 + std::countr_zero(bits);
    }
    return std::nullopt;
  }

 private:
  std::array<std::atomic<uint64_t>, ThreadPool::kMaxThreads / 64> words_ = {};
};

// A slot for one running loop. Its caller owns it, and workers join it while it is open. Joining
// and leaving never retry, so each costs a worker one access however many others do the same.
class alignas(kCacheLine) Loop {
 public:
  explicit Loop(int threads) : threads_(threads), queues_(threads) {}

  bool Claim() { return (state_.fetch_or(kOwned, std::memory_order_acquire) & kOwned) == 0; }

  void Open(int64_t first, int64_t count, int parts, const ThreadPool::Parts& run) {
    first_ = first;
    parts_ = parts;
    run_ = &run;
    // With fewer tasks than workers, each starts on a part.
    const uint64_t unit = count < threads_ ? 1 : parts;
    const uint64_t units = count * parts / unit;
    auto start = [&](uint64_t worker) { return (units * worker + threads_ - 1) / threads_ * unit; };
    for (int word = 0; word * 64 < threads_; ++word) {
      uint64_t filled = 0;
      for (int w = word * 64; w < std::min(threads_, word * 64 + 64); ++w) {
        if (start(w) == start(w + 1)) continue;  // The last loop left the queue empty.
        queues_[w].Reset(start(w), start(w + 1));
        filled |= uint64_t{1} << w % 64;
      }
      unfinished_.SetWord(word, filled);
    }
    state_.fetch_or(kOpen, std::memory_order_release);
  }

  void Join(int worker) {
    if ((state_.load(std::memory_order_acquire) & kOpen) == 0) return;
    if (!unfinished_.FirstFrom(worker, threads_)) return;
    if ((state_.fetch_add(kWorker, std::memory_order_acquire) & kOpen) != 0) Work(worker);
    state_.fetch_sub(kWorker, std::memory_order_release);
  }

  // Does the owner's part, waits for the workers to leave, and gives the slot up.
  void Finish() {
    Work(0);
    state_.fetch_and(~kOpen, std::memory_order_relaxed);
    while (!Spin([&] { return state_.load(std::memory_order_acquire) == kOwned; })) {
    }
    state_.fetch_and(~kOwned, std::memory_order_release);
  }

 private:
  static constexpr uint32_t kOwned = 1;
  static constexpr uint32_t kOpen = 2;
  static constexpr uint32_t kWorker = 4;

  void Work(int worker) {
    while (const std::optional<int> queue = unfinished_.FirstFrom(worker, threads_)) {
      while (const std::optional<Piece> piece = queues_[*queue].Take(*queue == worker, parts_)) {
        // Before the piece runs, so that no thief comes for nothing meanwhile.
        if (piece->is_last) unfinished_.Remove(*queue);
        const auto part = static_cast<int>(piece->first % parts_);
        (*run_)(first_ + piece->first / parts_, part, part + static_cast<int>(piece->count),
                worker);
      }
      // Whoever took the last piece may have lost its core before it could do this.
      if (unfinished_.FirstFrom(*queue, threads_) == queue) unfinished_.Remove(*queue);
    }
  }

  // With up to 64 threads, all that a worker needs to start lies in one cache line.
  std::atomic<uint32_t> state_{0};
  int threads_;
  int64_t first_ = 0;
  uint32_t parts_ = 1;
  const ThreadPool::Parts* run_ = nullptr;
  std::vector<WorkQueue> queues_;
  QueueSet unfinished_;
};

// How many forks lie between the first pool and this process.
int Forks() {
  static int forks = 0;  // A child has only one thread when it writes this.
  [[maybe_unused]] static const int kWatching = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

// The threads of one process.
class WorkerGroup {
 public:
  explicit WorkerGroup(int threads) {
    // With more callers than threads, every core has a caller of its own.
    for (int i = 0; i < std::min(threads, kMaxOpenLoops); ++i)
      loops_.push_back(std::make_unique<Loop>(threads));
    try {
      for (int w = 1; w < threads; ++w) threads_.emplace_back([this, w] { Serve(w); });
    } catch (const std::system_error&) {
      return;  // The threads that did start take the work of those that did not.
    }
  }

  ~WorkerGroup() {
    stopping_ = true;
    Announce();
    for (std::thread& thread : threads_) thread.join();
  }

  bool in_this_process() const { return forks_ == Forks(); }

  // False, with nothing run, if every slot is taken.
  bool TryRun(int64_t first, int64_t count, int parts, const ThreadPool::Parts& run) {
    for (const std::unique_ptr<Loop>& loop : loops_) {
      if (!loop->Claim()) continue;
      loop->Open(first, count, parts, run);
      Announce();
      loop->Finish();
      return true;
    }
    return false;
  }

 private:
  void Announce() {
    ++announcements_;
    if (sleepers_ == 0) return;
    const std::scoped_lock lock(mutex_);
    wake_.notify_all();
  }

  void Serve(int worker) {
    while (true) {
      const uint64_t seen = announcements_;
      if (stopping_) return;
      for (size_t i = 0; i < loops_.size(); ++i) {
        loops_[(worker - 1 + i) % loops_.size()]->Join(worker);
      }
      WaitForNews(seen);
    }
  }

  void WaitForNews(uint64_t seen) {
    auto news = [&] { return announcements_ != seen; };
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    do {
      if (Spin(news)) return;
    } while (std::chrono::steady_clock::now() < deadline);
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, news);
    --sleepers_;
  }

  alignas(kCacheLine) std::atomic<uint64_t> announcements_{0};
  std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  alignas(kCacheLine) std::vector<std::unique_ptr<Loop>> loops_;
  int forks_ = Forks();
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable wake_;
};

}  // namespace

// A forked child has none of its parent's threads, and can neither wake nor join them. It leaves
// their group alone, and starts its own.
class ThreadPool::Workers {
 public:
  explicit Workers(int threads) : threads_(threads), group_(new WorkerGroup(threads)) {}

  ~Workers() {
    if (WorkerGroup* group = group_; group->in_this_process()) delete group;
  }

  WorkerGroup& group() {
    WorkerGroup* group = group_.load(std::memory_order_acquire);
    if (group->in_this_process()) return *group;
    auto started = std::make_unique<WorkerGroup>(threads_);
    return group_.compare_exchange_strong(group, started.get()) ? *started.release() : *group;
  }

 private:
  int threads_;
  std::atomic<WorkerGroup*> group_;
};

ThreadPool::ThreadPool(int threads)
    : size_(std::clamp(threads, 1, kMaxThreads)), workers_(std::make_unique<Workers>(size_)) {}

ThreadPool::~ThreadPool() = default;

std::shared_ptr<ThreadPool> ThreadPool::Shared(int threads) {
  static std::mutex mutex;
  static auto& pools = *new std::map<int, std::weak_ptr<ThreadPool>>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<ThreadPool> pool = pools[threads].lock();
  if (pool == nullptr) pools[threads] = pool = std::make_shared<ThreadPool>(threads);
  return pool;
}

void ThreadPool::ParallelFor(int64_t count, Task task) {
  ParallelFor(count, /*parts=*/1, [task](int64_t index, int /*first*/, int /*end*/, int worker) {
    task(index, worker);
  });
}

void ThreadPool::ParallelFor(int64_t count, int parts, Parts run) {
  const int64_t most = kMaxParts / parts;
  for (int64_t first = 0; first < count; first += most) {
    const int64_t round = std::min(most, count - first);
    const bool shared = size_ > 1 && round * parts > 1;
    if (shared && workers_->group().TryRun(first, round, parts, run)) continue;
    for (int64_t i = 0; i < round; ++i) run(first + i, 0, parts, 0);
  }
}

}  // namespace gemmsmith
