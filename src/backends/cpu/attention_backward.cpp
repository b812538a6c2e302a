#include <algorithm>

#include "ops/attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention_backward.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/attention_tiles.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

struct BackwardTiles : Tiles {
  BackwardTiles(const Heads& heads, Resources& resources)
      : Tiles(heads, resources),
        queries(resources.take_floats(kTile, heads.size)),
        dy(resources.take_floats(kTile, heads.size)),
        dy_columns(resources.take_floats(heads.size, kTile)),
        score_gradients(resources.take_floats(kTile, kTile)) {}

  View queries;
  View dy;
  View dy_columns;
  View score_gradients;
};

// What the backward pass reads and writes for a QueryTile.
struct TileGradients {
  View y;
  View dy;
  const float* log_sums;
  View queries;
  View key_sums;  // fp32; they gain this tile's share
  View value_sums;
  int64_t first_summed;  // the position of the sums' row 0
};

// With P the softmax of the scores S:  dV = P^T dy,  dS = scale P (dy V^T - rowsum(dy y)),  dQ = dS K,  dK = dS^T Q.
HWY_FLATTEN void attend_backward(const AttentionSpec& spec, const QueryTile& tile, const BackwardTiles& tiles,
                                 const TileGradients& gradients, Lookahead& ahead) {
  const int64_t size = spec.heads.size;
  widen_tile(tile.queries, tile.count, size, tiles.queries);
  widen_tile(gradients.dy, tile.count, size, tiles.dy);
  load_queries(spec, tile, tiles);
  widen_transposed(tiles.dy, tile.count, size, tiles.dy_columns);
  float log_sums[kTile] = {};
  float row_sums[kTile] = {};
  for (int64_t query = 0; query < tile.count; ++query) {
    const View y = gradients.y.at(query);
    const float* const dy = tiles.dy.at(query).floats();
    Floats sum = splat(0);
    for_each_vector(0, size, [&](int64_t i, int64_t count) { sum = hn::MulAdd(load(y, i, count), load(dy + i), sum); });
    row_sums[query] = sum_of(sum);
    log_sums[query] = gradients.log_sums[query];
  }

  clear_row(tiles.result, tile.count * tiles.result.stride);
  for (KeyStep step = step_from(tile.seen.first, spec, tile); step.keys.count > 0;
       step = step_from(step.keys.end(), spec, tile)) {
    const auto [keys, queries] = step;
    const View weights = tiles.scores.at(0, queries.first);
    const View slopes = tiles.score_gradients.at(0, queries.first);
    score_keys(spec, tile, step, tiles, ahead);
    multiply({as_stored(tiles.values), tiles.dy_columns.at(0, queries.first), slopes, keys.count, queries.count, size},
             ahead);
    for (int64_t column = 0; column < queries.count; column += kLanes) {
      const Floats log_sum = load(log_sums + queries.first + column);
      const Floats row_sum = load(row_sums + queries.first + column);
      const Floats scale = splat(spec.scale);
      for (int64_t i = column; i < keys.count * kTile; i += kTile) {
        const Floats weight = exponential(load(weights.floats() + i) - log_sum);
        store(weight, weights.floats() + i);
        store(weight * (load(slopes.floats() + i) - row_sum) * scale, slopes.floats() + i);
      }
    }
    const View value_sums = gradients.value_sums.at(keys.first - gradients.first_summed);
    const View key_sums = gradients.key_sums.at(keys.first - gradients.first_summed);
    const View query_sums = tiles.result.at(queries.first);
    multiply(
        {as_stored(weights), tiles.dy.at(queries.first), value_sums, keys.count, size, queries.count, {value_sums}},
        ahead);
    multiply(
        {as_stored(slopes), tiles.queries.at(queries.first), key_sums, keys.count, size, queries.count, {key_sums}},
        ahead);
    multiply({transposed(slopes), tiles.keys, query_sums, queries.count, size, keys.count, {query_sums}}, ahead);
  }
  narrow_tile(tiles.result, tile.count, size, gradients.queries);
}

// A call's operands. A key head's sums are an fp32 matrix with a row for each key, and then one for each value.
struct BackwardPass {
  BackwardPass(const AttentionBackward& op, const Call& call)
      : spec(op.spec),
        rows(call.outputs[0].rows),
        dy(view_of(call.inputs[AttentionBackward::dy])),
        qkv(view_of(call.inputs[AttentionBackward::qkv])),
        y(view_of(call.inputs[AttentionBackward::y])),
        log_sums(view_of(call.inputs[AttentionBackward::log_sums])),
        dqkv(view_of(call.outputs[0])),
        examples(spec, rows, call.inputs[AttentionBackward::example_starts]) {}

  // No example writes these. Which keys a packed run of queries sees is known only from the examples.
  void clear_the_rest() const {
    const Heads& heads = spec.heads;
    const bool keys_vary = examples.packed() && spec.queries().count < spec.length;
    clear_rows_outside(spec.queries(), spec.length, dqkv, rows, heads.query_width());
    clear_rows_outside(keys_vary ? Interval{} : spec.keys(), spec.length, dqkv.at(0, heads.query_width()), rows,
                       2 * heads.key_width());
  }

  int64_t key_column(int64_t key_head) const { return spec.heads.query_width() + key_head * spec.heads.size; }
  int64_t value_column(int64_t key_head) const { return key_column(key_head) + spec.heads.key_width(); }

  // Writes the gradient of one of the tiles of queries that share a key head, and adds its part to that head's sums.
  void add_tile(const Example& example, int64_t key_head, int64_t number, const BackwardTiles& tiles, View sums) const {
    const Heads& heads = spec.heads;
    const int64_t head = key_head * heads.group() + number % heads.group();
    const Interval positions = example.tile(number / heads.group());
    const int64_t row = example.first_row + positions.first;
    const int64_t column = head * heads.size;
    const float* const own_log_sums = log_sums.at(row / spec.length * heads.queries + head, row % spec.length).floats();
    // The gradients of the keys and values at these positions are written later, but soon if the example is short.
    Lookahead ahead;
    for (const int64_t first : {value_column(key_head), key_column(key_head), column}) {
      ahead.add(dqkv.at(row, first), positions.count, heads.size, Lookahead::Use::write);
    }
    attend_backward(spec, tile_of(spec, qkv.at(example.first_row), example.keys.end(), head, positions), tiles,
                    {y.at(row, column), dy.at(row, column), own_log_sums, dqkv.at(row, column), sums,
                     sums.at(example.keys.count), example.keys.first},
                    ahead);
  }

  void store_sum(const Example& example, int64_t key_head, int64_t sum_row, View sum) const {
    const int64_t row = example.first_row + example.keys.first + sum_row % example.keys.count;
    const int64_t column = sum_row < example.keys.count ? key_column(key_head) : value_column(key_head);
    copy_row(sum, dqkv.at(row, column), spec.heads.size);
  }

  void store_sums(const Example& example, int64_t key_head, View sums) const {
    const View keys = dqkv.at(example.first_row + example.keys.first);
    const int64_t count = example.keys.count;
    narrow_tile(sums, count, spec.heads.size, keys.at(0, key_column(key_head)));
    narrow_tile(sums.at(count), count, spec.heads.size, keys.at(0, value_column(key_head)));
  }

  AttentionSpec spec;
  int64_t rows;
  View dy;
  View qkv;
  View y;
  View log_sums;
  View dqkv;
  Examples examples;
};

// Into how many shares to deal the query tiles of each key head, so that few threads stand idle in the last round.
int64_t shares_per_key_head(int64_t key_heads, int64_t tiles, int threads) {
  int64_t shares = 1;
  while (shares < tiles && 8 * key_heads * shares < 7 * round_up(key_heads * shares, threads)) {
    ++shares;
  }
  return shares;
}

// With enough key heads one thread takes all queries of each; with few, they are dealt into shares.
Task over_sequences(const BackwardPass& pass, Resources& resources) {
  const Heads heads = pass.spec.heads;
  const int64_t key_heads = pass.examples.count() * heads.key_values;
  const int64_t query_tiles = heads.group() * ceil_div(pass.spec.queries().count, kTile);
  const int64_t shares = shares_per_key_head(key_heads, query_tiles, resources.threads());
  const int64_t slots = shares == 1 ? resources.threads() : key_heads * shares;
  const int64_t slot_rows = 2 * pass.spec.keys().count;
  const View sums = resources.take_floats(slots * slot_rows, heads.size);

  return [=, tiles = tiles_for_each_thread<BackwardTiles>(heads, resources)] {
    pass.clear_the_rest();
    parallel_for(key_heads * shares, [&](int64_t index, int thread) {
      const int64_t key_head = index / shares % heads.key_values;
      const Example sequence = pass.examples.at(index / shares / heads.key_values);
      const View slot = sums.at((shares == 1 ? thread : index) * slot_rows);
      clear_row(slot, slot_rows * slot.stride);
      for (int64_t number = index % shares; number < query_tiles; number += shares) {
        pass.add_tile(sequence, key_head, number, tiles[thread], slot);
      }
      if (shares == 1) {
        pass.store_sums(sequence, key_head, slot);
      }
    });
    if (shares > 1) {
      parallel_rows(key_heads * slot_rows, shares * heads.size, [&](int64_t index) {
        const int64_t key_head = index / slot_rows;
        const View total = sums.at(key_head * shares * slot_rows + index % slot_rows);
        for (int64_t share = 1; share < shares; ++share) {
          add_row(total.at(share * slot_rows), total, heads.size);
        }
        pass.store_sum(pass.examples.at(key_head / heads.key_values), key_head % heads.key_values, index % slot_rows,
                       total);
      });
    }
  };
}

// Examples differ too much in their work to be dealt whole, so each thread takes an equal stretch of all tiles.
// A stretch has two slots for sums: one for the key heads that it begins, of which only the last can be left
// unfinished, and one for a key head that it continues.
Task over_examples(const BackwardPass& pass, Resources& resources) {
  const Heads heads = pass.spec.heads;
  const int64_t stretches = resources.threads();
  const int64_t slot_rows = 2 * pass.spec.keys().count;
  const View begun = resources.take_floats(stretches * slot_rows, heads.size);
  const View continued = resources.take_floats(stretches * slot_rows, heads.size);

  return [=, tiles = tiles_for_each_thread<BackwardTiles>(heads, resources)] {
    pass.examples.check();
    pass.clear_the_rest();
    const Stretches work(pass.spec, pass.examples, stretches);
    parallel_for(stretches, [&](int64_t stretch, int thread) {
      work.for_each_share([&](const Share& share) {
        if (share.stretch != stretch) {
          return;
        }
        const View slot = (share.begins() ? begun : continued).at(stretch * slot_rows);
        clear_row(slot, 2 * share.example.keys.count * slot.stride);
        for (int64_t number = share.tiles.first; number < share.tiles.end(); ++number) {
          pass.add_tile(share.example, share.key_head, number, tiles[thread], slot);
        }
        if (share.begins() && share.finishes) {
          pass.store_sums(share.example, share.key_head, slot);
        }
      });
    });
    work.for_each_share([&](const Share& share) {
      if (share.begins() || !share.finishes) {
        return;
      }
      parallel_rows(2 * share.example.keys.count, heads.size, [&](int64_t row) {
        const View total = begun.at(share.first_stretch * slot_rows + row);
        for (int64_t stretch = share.first_stretch + 1; stretch <= share.stretch; ++stretch) {
          add_row(continued.at(stretch * slot_rows + row), total, heads.size);
        }
        pass.store_sum(share.example, share.key_head, row, total);
      });
    });
  };
}

// All queries of a key head add to its gradients. Where threads share them, each share has sums of its own, which are
// then added in order. That is the one place in this back end where the last bits depend on the number of threads.
Task attention_backward(const AttentionBackward& op, const Call& call, Resources& resources) {
  const BackwardPass pass(op, call);
  return pass.examples.packed() ? over_examples(pass, resources) : over_sequences(pass, resources);
}

void add_attention_backward(KernelTable& table) {
  table.add(attention_backward);
}

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

HWY_EXPORT(add_attention_backward);

void add_attention_backward_kernels(KernelTable& table) {
  HWY_DYNAMIC_DISPATCH(add_attention_backward)(table);
}

}  // namespace stoker::cpu
#endif
