#include "cli/layout_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/open.h"
#include "base/console.h"
#include "base/portable.h"
#include "compile/layouts.h"
#include "report/axes.h"

namespace stoker {
namespace {

void notice_idle_gpus(const Backend& backend) {
  const Seat seat = backend.job().seat();
  const int gpus = visible_gpus(backend.info().kind);
  if (gpus > seat.local_ranks) {
    notice("this uses {} of this machine's {} GPUs. {} all of them.", seat.local_ranks, gpus,
           seat.ranks == seat.local_ranks ? fmt::format("--ranks {} uses", gpus)
                                          : fmt::format("{} ranks on each machine use", gpus));
  }
}

void notice_padding_heads(const Layout& layout, const Model& model) {
  const ContextShare share = layout.cp > 1 ? context_share(model, layout) : ContextShare{};
  if (share.padding > 0) {
    notice("--cp {} does not divide the attention heads, so {} of the {} that its ranks work on {} padding.", layout.cp,
           share.padding, share.heads, share.padding == 1 ? "is" : "are");
  }
}

void notice_empty_stages(const Layout& layout, const Model& model) {
  const std::vector<int> blocks = blocks_by_stage(model, layout.stages());
  // The first and the last have the embedding and the head.
  const int64_t empty = layout.pp > 1 ? std::count(blocks.begin() + 1, blocks.end() - 1, 0) : 0;
  if (empty > 0) {
    notice("{} of the {} stages only hand the stream on, for want of blocks. Lower --{}.", empty, layout.stages(),
           layout.virtual_stages > 1 ? "virtual-stages" : "pp");
  }
}

void notice_bubble(const Settings& settings, const Layout& layout) {
  const int64_t micro_batches = *settings.batch_size / layout.dp / *settings.micro_batch;
  // With virtual stages, micro-batches go round in waves of pp, and a short wave takes as long as a full one.
  const int64_t passes = micro_batches * layout.virtual_stages;
  const int64_t gaps = (round_up(micro_batches, layout.pp) - micro_batches) * (layout.virtual_stages - 1);
  const int64_t waits = layout.pp - 1 + gaps;
  const double idle = static_cast<double>(waits) / static_cast<double>(waits + passes);
  if (gaps > 0) {
    notice(
        "--virtual-stages leaves gaps in the pipeline, since --pp {} does not divide the {} micro-batches of a step.",
        layout.pp, micro_batches);
  }
  if (idle > 0.25) {
    notice(
        "with {} micro-batch{} a step, the pipeline is idle for about {:.0f}% of the time. More of them shorten "
        "that{}.",
        micro_batches, micro_batches == 1 ? "" : "es", 100 * idle,
        *settings.micro_batch > 1 ? ": lower --micro-batch, or raise --batch-size" : ": raise --batch-size");
  }
}

}  // namespace

std::string describe(const Layout& layout) {
  if (layout.ranks() == 1) {
    return axes_text(layout);
  }
  std::string text = fmt::format("{} ranks: {}", layout.ranks(), axes_text(layout));
  text += layout.virtual_stages > 1 ? fmt::format(", virtual-stages {}", layout.virtual_stages) : "";
  text += layout.tp > 1 ? fmt::format(", {}sequence-parallel", layout.sequence_parallel ? "" : "not ") : "";
  return text + (layout.zero > 0 ? fmt::format(", zero {}", layout.zero) : "");
}

std::string describe_stages(const Model& model, const Layout& layout) {
  return fmt::format("{}", fmt::join(blocks_by_stage(model, layout.stages()), ", "));
}

JsonObject layout_json(const Layout& layout, const Settings& settings) {
  return axes_json(layout)
      .integer("micro_batch", *settings.micro_batch)
      .string("recompute", *settings.recompute)
      .string("offload", *settings.offload)
      .string("precision", *settings.precision);
}

void notice_waste(const Settings& settings, const Layout& layout, const Model& model, const Backend& backend) {
  if (settings.zero.value_or(0) > layout.zero) {
    notice("--zero {} has nothing to share, since no two ranks of this layout hold the same weights.", *settings.zero);
  }
  notice_idle_gpus(backend);
  notice_padding_heads(layout, model);
  notice_empty_stages(layout, model);
  notice_bubble(settings, layout);
}

}  // namespace stoker
