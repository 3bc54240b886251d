#include "branches.h"

#include <algorithm>

namespace launcher {
namespace {

// A call passes at most this many. More made a decode step no faster.
constexpr size_t kMostPassed = 4;

bool Conflict(const Footprint& a, const Footprint& b) {
  for (const Span& one : a.spans) {
    for (const Span& other : b.spans) {
      if ((one.is_written || other.is_written) && one.start < other.end && other.start < one.end) return true;
    }
  }
  return a.is_cooperative && b.is_cooperative;
}

}  // namespace

void RecentCalls::Resume(uint64_t capture, const std::vector<cu::Node>& position) {
  const bool is_unmoved = std::is_permutation(position.begin(), position.end(), position_.begin(), position_.end());
  if (capture == capture_ && is_unmoved) return;
  capture_ = capture;
  entries_.clear();
  for (cu::Node node : position) entries_.push_back({node, {}, {}, true});
}

std::vector<cu::Node> RecentCalls::Latest(const std::vector<const Entry*>& entries) {
  std::vector<cu::Node> nodes;
  for (const Entry* entry : entries) {
    const auto follows = [&](const Entry* other) { return other->ancestors.count(entry->node); };
    if (std::none_of(entries.begin(), entries.end(), follows)) nodes.push_back(entry->node);
  }
  return nodes;
}

std::vector<cu::Node> RecentCalls::Prerequisites(const Footprint& footprint) const {
  std::vector<const Entry*> needed;
  for (const Entry& entry : entries_) {
    if (entry.holds_all_back || Conflict(entry.footprint, footprint)) needed.push_back(&entry);
  }
  return Latest(needed);
}

std::vector<cu::Node> RecentCalls::Ends() const {
  std::vector<const Entry*> all;
  for (const Entry& entry : entries_) all.push_back(&entry);
  return Latest(all);
}

void RecentCalls::Add(cu::Node node, Footprint footprint, const std::vector<cu::Node>& prerequisites) {
  std::set<cu::Node> ancestors(prerequisites.begin(), prerequisites.end());
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    if (!ancestors.count(entry->node)) continue;
    for (const Entry& earlier : entries_) {
      if (entry->ancestors.count(earlier.node)) ancestors.insert(earlier.node);
    }
  }
  entries_.push_back({node, std::move(footprint), std::move(ancestors), false});
  if (entries_.size() <= kMostPassed) return;
  Entry& oldest = entries_[entries_.size() - kMostPassed - 1];
  oldest.holds_all_back = true;
  const std::set<cu::Node> implied = oldest.ancestors;
  const auto is_implied = [&](const Entry& entry) { return implied.count(entry.node); };
  entries_.erase(std::remove_if(entries_.begin(), entries_.end(), is_implied), entries_.end());
}

Branch::Branch(const Driver& driver, cu::Stream stream, RecentCalls& recent, Footprint footprint)
    : driver_(driver), stream_(stream), recent_(recent), footprint_(std::move(footprint)) {
  if (!ReadPosition(before_)) return;
  recent_.Resume(capture_, before_);
  prerequisites_ = recent_.Prerequisites(footprint_);
  is_apart_ = Follow(prerequisites_, cu::kSetDependencies) == 0;
}

Branch::~Branch() {
  if (is_apart_ && !before_.empty()) Follow(before_, cu::kAddDependencies);
}

void Branch::Join() {
  std::vector<cu::Node> own;
  if (!is_apart_ || !ReadPosition(own) || own.size() != 1) return;
  recent_.Add(own[0], std::move(footprint_), prerequisites_);
  std::vector<cu::Node> ends = recent_.Ends();
  if (ends.size() > 1) {
    // A dependent launch may use the results of all but the last kernel before its wait. It cannot pass an empty node.
    cu::Node others;
    driver_.Check(driver_.cuGraphAddEmptyNode(&others, graph_, ends.data(), ends.size() - 1), "join a graph's branches");
    ends = {others, own[0]};
  }
  driver_.Check(Follow(ends, cu::kSetDependencies), "join a graph's branches");
  recent_.Leave(std::move(ends));
  is_apart_ = false;
}

bool Branch::ReadPosition(std::vector<cu::Node>& position) {
  int status = 0;
  const cu::Node* nodes = nullptr;
  const uint64_t* edges = nullptr;
  size_t count = 0;
  if (driver_.cuStreamGetCaptureInfo_v3(stream_, &status, &capture_, &graph_, &nodes, &edges, &count)) return false;
  if (status != cu::kCaptureActive) return false;
  position.assign(nodes, nodes + count);
  return !edges || std::all_of(edges, edges + count, [](uint64_t kind) { return kind == 0; });
}

cu::Result Branch::Follow(std::vector<cu::Node> nodes, unsigned mode) const {
  return driver_.cuStreamUpdateCaptureDependencies_v2(stream_, nodes.data(), nullptr, nodes.size(), mode);
}

}  // namespace launcher
