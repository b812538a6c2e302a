#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/attention_tiles.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

// Each row of a tile has its own factor.
HWY_FLATTEN void scale_rows(View tile, const float* factors, int64_t rows, int64_t columns, View destination) {
  const auto scale = [=](View out) {
    for (int64_t row = 0; row < rows; ++row) {
      const float* const from = tile.floats() + row * tile.stride;
      const Floats factor = splat(factors[row]);
      for_each_vector(0, columns, [&](int64_t i, int64_t count) {
        store(load(from + i) * factor, out, row * out.stride + i, count);
      });
    }
  };
  with_fp32_known(scale, destination);
}

// The online softmax: each query keeps its largest score so far, and sums that are relative to it.
struct RunningSoftmax {
  // Finite, so that a step in which a query sees nothing gives it weights of 0 and not NaN.
  RunningSoftmax() { std::fill_n(peaks, kTile, std::numeric_limits<float>::lowest()); }

  // Turns the scores of a vector of queries into weights.
  void weigh(float* scores, int64_t keys, int64_t column) {
    // Two chains, since each maximum waits for the one before.
    Floats even = load(scores + (keys - 1) * kTile);
    Floats odd = even;
    for (int64_t key = 0; key + 1 < keys; key += 2) {
      even = hn::Max(even, load(scores + key * kTile));
      odd = hn::Max(odd, load(scores + (key + 1) * kTile));
    }
    const Floats peak = hn::Max(load(peaks + column), hn::Max(even, odd));
    Floats sum = splat(0);
    for (int64_t key = 0; key < keys; ++key) {
      const Floats weight = exponential(load(scores + key * kTile) - peak);
      store(weight, scores + key * kTile);
      sum = sum + weight;
    }
    const Floats correction = exponential(load(peaks + column) - peak);
    store(correction, corrections + column);
    store(hn::MulAdd(load(sums + column), correction, sum), sums + column);
    store(peak, peaks + column);
  }

  float peaks[kTile];
  float sums[kTile] = {};
  float corrections[kTile];  // by which the last step shrank all that came before it
};

HWY_FLATTEN void attend(const AttentionSpec& spec, const QueryTile& tile, const Tiles& tiles, View y, float* log_sums) {
  const int64_t size = spec.heads.size;
  const View result = tiles.result;
  RunningSoftmax softmax;
  Lookahead ahead;
  ahead.add(y, tile.count, size, Lookahead::Use::write);
  load_queries(spec, tile, tiles);
  clear_row(result, tile.count * result.stride);

  for (KeyStep step = step_from(tile.seen.first, spec, tile); step.keys.count > 0;
       step = step_from(step.keys.end(), spec, tile)) {
    const auto [keys, queries] = step;
    score_keys(spec, tile, step, tiles, ahead);
    for (int64_t column = queries.first; column < queries.end(); column += kLanes) {
      softmax.weigh(tiles.scores.floats() + column, keys.count, column);
    }
    const View sums = result.at(queries.first);
    if (keys.first > tile.seen.first) {
      scale_rows(sums, softmax.corrections + queries.first, queries.count, round_up(size, kLanes), sums);
    }
    multiply(
        {transposed(tiles.scores.at(0, queries.first)), tiles.values, sums, queries.count, size, keys.count, {sums}},
        ahead);
  }

  float shares[kTile];
  for (int64_t query = 0; query < kTile; query += kLanes) {
    store(splat(1) / load(softmax.sums + query), shares + query);
  }
  scale_rows(result, shares, tile.count, size, y);
  for (int64_t query = 0; log_sums != nullptr && query < tile.count; ++query) {
    log_sums[query] = softmax.peaks[query] + std::log(softmax.sums[query]);
  }
}

Task attention(const Attention& op, const Call& call, Resources& resources) {
  const AttentionSpec spec = op.spec;
  const View qkv = view_of(call.inputs[Attention::qkv]);
  const View y = view_of(call.outputs[Attention::y]);
  const View log_sums = view_of(call.outputs[Attention::log_sums]);
  const int64_t rows = call.inputs[Attention::qkv].rows;
  const int64_t all_heads = call.outputs[Attention::log_sums].rows;
  const Examples examples(spec, rows, call.inputs[Attention::example_starts]);
  return [=, tiles = tiles_for_each_thread<Tiles>(spec.heads, resources)] {
    examples.check();
    const Interval queries = spec.queries();
    clear_rows_outside(queries, spec.length, y, rows, spec.heads.query_width());
    if (queries.count < spec.length) {
      parallel_rows(all_heads, spec.length, [&](int64_t row) { clear_row(log_sums.at(row), spec.length); });
    }
    const int64_t per_head = ceil_div(queries.count, kTile);
    parallel_for(all_heads * per_head, [&](int64_t index, int thread) {
      const int64_t first_row = index / per_head / spec.heads.queries * spec.length;
      const int64_t head = index / per_head % spec.heads.queries;
      // A head's longest tiles go first, so that the threads end together.
      const int64_t position = queries.first + (per_head - 1 - index % per_head) * kTile;
      const int64_t end = first_row + std::min(position + kTile, queries.end());
      // Borders cut the tile into pieces, each of which meets only the keys of its own example.
      for (int64_t row = first_row + position; row < end;) {
        const Interval example = examples.around(row);
        const Interval piece = {row - example.first, std::min(end, example.end()) - row};
        attend(spec, tile_of(spec, qkv.at(example.first), example.count, head, piece), tiles[thread],
               y.at(row, head * spec.heads.size), log_sums.at(index / per_head, row - first_row).floats());
        row += piece.count;
      }
    });
  };
}

Task cached_attention(const CachedAttention& op, const Call& call, Resources& resources) {
  const AttentionSpec spec = op.spec;
  const View qkv = view_of(call.inputs[CachedAttention::qkv]);
  const View cache = view_of(call.updates[0]);
  const View y = view_of(call.outputs[0]);
  const auto* positions = call.inputs[CachedAttention::positions].as<const int32_t>();
  const int64_t rows = call.outputs[0].rows;
  return [=, tiles = tiles_for_each_thread<Tiles>(spec.heads, resources)] {
    const Heads& heads = spec.heads;
    parallel_rows(rows, 2 * heads.key_width(), [&](int64_t row) {
      copy_row(qkv.at(row, heads.query_width()), cache.at(positions[row]), 2 * heads.key_width());
    });
    parallel_for(heads.queries * ceil_div(rows, kTile), [&](int64_t index, int thread) {
      const int64_t head = index % heads.queries;
      const int64_t row = index / heads.queries * kTile;
      const View keys = cache.at(0, head / heads.group() * heads.size);
      const Interval own = {positions[row], std::min(kTile, rows - row)};
      const QueryTile tile = {
          qkv.at(row, head * heads.size),     own.first, own.count, keys, keys.at(0, heads.key_width()),
          spec.keys_seen_by(own, spec.length)};
      attend(spec, tile, tiles[thread], y.at(row, head * heads.size), nullptr);
    });
  };
}

void add_attention(KernelTable& table) {
  table.add(attention);
  table.add(cached_attention);
}

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

HWY_EXPORT(add_attention);

void add_attention_kernels(KernelTable& table) {
  HWY_DYNAMIC_DISPATCH(add_attention)(table);
}

}  // namespace stoker::cpu
#endif
