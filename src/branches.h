// While a stream is captured, lets a call run beside the calls just before it, if they share no memory that one writes.
//
// The stream's next node would follow its last. Before a call that is changed to the nodes which the call must follow,
// and afterwards to all that nothing follows yet. So work of any other kind still comes after everything.
#pragma once

#include <set>
#include <unordered_map>
#include <vector>

#include "driver.h"

namespace launcher {

struct Span {
  uint64_t start, end;
  bool is_written;
};

// What a self-contained call can touch.
struct Footprint {
  std::vector<Span> spans;
  bool is_cooperative = false;  // Two such grids might each hold a part of the GPU, and wait for the rest.
};

// The latest calls that one stream has captured, since any other work.
class RecentCalls {
 public:
  // Starts afresh, unless the stream is where the last call left it.
  void Resume(uint64_t capture, const std::vector<cu::Node>& position);
  // The fewest nodes that a call must follow.
  std::vector<cu::Node> Prerequisites(const Footprint& footprint) const;
  void Add(cu::Node node, Footprint footprint, const std::vector<cu::Node>& prerequisites);
  // The nodes that nothing follows, oldest first.
  std::vector<cu::Node> Ends() const;
  void Leave(std::vector<cu::Node> position) { position_ = std::move(position); }

 private:
  struct Entry {
    cu::Node node;
    Footprint footprint;
    std::set<cu::Node> ancestors;
    bool holds_all_back;  // It is other work, or too long ago to be passed.
  };
  static std::vector<cu::Node> Latest(const std::vector<const Entry*>& entries);

  uint64_t capture_ = 0;
  std::vector<cu::Node> position_;
  std::vector<Entry> entries_;
};

using Branches = std::unordered_map<cu::Stream, RecentCalls>;

// For the length of one call's launches. Where the driver declines, they simply follow all earlier work.
class Branch {
 public:
  Branch(const Driver& driver, cu::Stream stream, RecentCalls& recent, Footprint footprint);
  Branch(const Branch&) = delete;
  // If a launch has failed, later work still follows all that came before it.
  ~Branch();
  void Join();

 private:
  bool ReadPosition(std::vector<cu::Node>& position);
  cu::Result Follow(std::vector<cu::Node> nodes, unsigned mode) const;

  const Driver& driver_;
  cu::Stream stream_;
  RecentCalls& recent_;
  Footprint footprint_;
  uint64_t capture_ = 0;
  cu::Graph graph_ = nullptr;
  std::vector<cu::Node> before_, prerequisites_;
  bool is_apart_ = false;
};

}  // namespace launcher
