#include "hooks/algorithms/error_feedback.hpp"

#include <algorithm>

namespace ddpd {

std::span<float> ErrorFeedback::residual_of(std::span<const Segment> segments, uint64_t step) {
  if (segments.empty()) return {};
  std::shared_ptr<Bucket> bucket = by_parameter_[segments.front().key].bucket;
  if (!bucket || !std::ranges::equal(bucket->segments, segments)) {
    bucket = rebuild(segments);
  } else if (bucket->step < first_valid_step_) {
    std::ranges::fill(bucket->values, 0.0F);
  }
  bucket->step = step;
  return bucket->values;
}

std::shared_ptr<ErrorFeedback::Bucket> ErrorFeedback::rebuild(std::span<const Segment> segments) {
  auto bucket = std::make_shared<Bucket>();
  size_t length = 0;
  for (const Segment& segment : segments) length += segment.length;
  bucket->values.resize(length);
  bucket->segments.assign(segments.begin(), segments.end());

  size_t offset = 0;
  for (const Segment& segment : segments) {
    Location& location = by_parameter_[segment.key];
    if (const auto& old = location.bucket) {
      old->segments.clear();  // it has lost a parameter, so it can match no bucket again
      if (old->step >= first_valid_step_ &&
          location.offset + segment.length <= old->values.size()) {
        std::copy_n(old->values.data() + location.offset, segment.length,
                    bucket->values.data() + offset);
      }
    }
    location = {bucket, offset};
    offset += segment.length;
  }
  return bucket;
}

}  // namespace ddpd
