// What the forward and the backward pass of attention share.
#if defined(STOKER_CPU_ATTENTION_TILES_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_ATTENTION_TILES_H
#undef STOKER_CPU_ATTENTION_TILES_H
#else
#define STOKER_CPU_ATTENTION_TILES_H
#endif

#include <limits>

#include "backends/cpu/examples.h"
#include "backends/cpu/tile_copies.h"
#include "backends/cpu/tile_product.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

// Attention goes a tile of queries and a tile of keys at a time, so the scores never leave the cache.
// Scores are [keys, queries]: a vector then holds one score of each of several queries, and the softmax needs no
// sums across lanes.
inline constexpr int64_t kTile = kAttentionTile;

// One query head's rows, and the keys and values that they may see, whose row 0 is position 0.
struct QueryTile {
  View queries;
  int64_t position;  // of the first
  int64_t count;
  View keys;
  View values;
  Interval seen;  // the positions of the keys that any of the queries sees

  int64_t end() const { return position + count; }
};

// A thread's copies of the tiles at hand. They are fp32 and dense, which the rows of a wide qkv are not.
struct Tiles {
  Tiles(const Heads& heads, Resources& resources)
      : query_columns(resources.take_floats(heads.size, kTile)),
        keys(resources.take_floats(kTile, heads.size)),
        values(resources.take_floats(kTile, heads.size)),
        scores(resources.take_floats(kTile, kTile)),
        result(resources.take_floats(kTile, heads.size)) {}

  View query_columns;
  View keys;
  View values;
  View scores;
  View result;  // the output, or the gradient of the queries
};

template <typename SomeTiles>
std::vector<SomeTiles> tiles_for_each_thread(const Heads& heads, Resources& resources) {
  std::vector<SomeTiles> tiles;
  tiles.reserve(resources.threads());
  for (int thread = 0; thread < resources.threads(); ++thread) {
    tiles.emplace_back(heads, resources);
  }
  return tiles;
}

// Some keys, and the columns of the tile's queries that see any of them, from the start of a vector on.
struct KeyStep {
  Interval keys;
  Interval queries;
};

// It has no keys once `first` is past those that the tile sees.
inline KeyStep step_from(int64_t first, const AttentionSpec& spec, const QueryTile& tile) {
  // Among the queries' own positions half of the pairs are masked, and shorter steps leave out more of those.
  constexpr int64_t kDiagonalStep = std::max<int64_t>(2 * kLanes, 16);
  int64_t count = std::min(kTile, tile.seen.end() - first);
  if (!spec.causal) {
    return {{first, count}, {0, tile.count}};
  }
  count = std::min(count, first < tile.position ? tile.position - first : kDiagonalStep);
  const int64_t begin = std::max<int64_t>(first - tile.position, 0) / kLanes * kLanes;
  const int64_t end = spec.window == 0 ? tile.end() : std::min(tile.end(), first + count - 1 + spec.window);
  return {{first, count}, {begin, end - tile.position - begin}};
}

// Sets the scores of keys that a query may not see to -infinity.
inline void hide_unseen(const AttentionSpec& spec, const QueryTile& tile, KeyStep step, View scores) {
  const Floats hidden = splat(-std::numeric_limits<float>::infinity());
  for (int64_t key = 0; key < step.keys.count; ++key) {
    float* const row = scores.floats() + key * kTile;
    // The columns of the queries that see this key.
    const int64_t from = step.keys.first + key - tile.position;
    const int64_t to = spec.window == 0 ? tile.count : from + spec.window;
    for (int64_t column = step.queries.first; column < from; column += kLanes) {
      const auto before = hn::FirstN(FloatTag(), std::min(from - column, kLanes));
      store(hn::IfThenElse(before, hidden, load(row + column)), row + column);
    }
    if (to >= tile.count) {
      continue;
    }
    for (int64_t column = to / kLanes * kLanes; column < step.queries.end(); column += kLanes) {
      const auto within = hn::FirstN(FloatTag(), std::max<int64_t>(to - column, 0));
      store(hn::IfThenElse(within, load(row + column), hidden), row + column);
    }
  }
}

// The queries take the scale, which is less work than scaling all their scores.
inline void load_queries(const AttentionSpec& spec, const QueryTile& tile, const Tiles& tiles) {
  widen_transposed(tile.queries, tile.count, spec.heads.size, tiles.query_columns);
  float* const columns = tiles.query_columns.floats();
  const Floats scale = splat(spec.scale);
  for (int64_t column = 0; column < tile.count; column += kLanes) {
    for (int64_t i = column, end = spec.heads.size * kTile; i < end; i += kTile) {
      store(load(columns + i) * scale, columns + i);
    }
  }
}

// Loads a step's keys and values, and finds their scores.
inline void score_keys(const AttentionSpec& spec, const QueryTile& tile, KeyStep step, const Tiles& tiles,
                       Lookahead& ahead) {
  const int64_t size = spec.heads.size;
  const auto [keys, queries] = step;
  widen_tile(tile.keys.at(keys.first), keys.count, size, tiles.keys);
  widen_tile(tile.values.at(keys.first), keys.count, size, tiles.values);
  multiply({as_stored(tiles.keys), tiles.query_columns.at(0, queries.first), tiles.scores.at(0, queries.first),
            keys.count, queries.count, size},
           ahead);
  if (spec.causal) {
    hide_unseen(spec, tile, step, tiles.scores);
  }
}

// Some positions of one query head, in the sequence or the example of `rows` that starts at `qkv`.
inline QueryTile tile_of(const AttentionSpec& spec, View qkv, int64_t rows, int64_t head, Interval positions) {
  const Heads& heads = spec.heads;
  const View keys = qkv.at(0, heads.query_width() + head / heads.group() * heads.size);
  return {
      qkv.at(positions.first, head * heads.size), positions.first, positions.count, keys, keys.at(0, heads.key_width()),
      spec.keys_seen_by(positions, rows)};
}

// Clears the first `columns` of the rows whose position in their sequence is not `kept`.
inline void clear_rows_outside(Interval kept, int64_t length, View matrix, int64_t rows, int64_t columns) {
  if (kept.count == length) {
    return;
  }
  parallel_rows(rows, columns, [&](int64_t row) {
    if (row % length < kept.first || row % length >= kept.end()) {
      clear_row(matrix.at(row), columns);
    }
  });
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
