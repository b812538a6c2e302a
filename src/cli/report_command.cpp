#include "base/console.h"
#include "base/error.h"
#include "base/names.h"
#include "cli/commands.h"
#include "cli/setting_values.h"
#include "io/json_object.h"
#include "report/run_report.h"

namespace stoker {
namespace {

// A slip such as `--out run/metrics.jsonl` must not cost a run its log.
void check_page(const Path& page) {
  const Path folder = std::filesystem::absolute(page).parent_path();
  const std::string extension = to_lower(page.extension().string());
  std::error_code absent;
  if (std::filesystem::is_directory(page, absent)) {
    refuse("--out {} is a folder. Name the page to write, such as {}.", page.string(),
           (page / "comparison.html").string());
  }
  if (!std::filesystem::is_directory(folder, absent)) {
    refuse("--out {} cannot be written, since there is no folder {}.", page.string(), folder.string());
  }
  if (std::filesystem::exists(page, absent) && extension != ".html" && extension != ".htm") {
    refuse("--out {} would replace a file that is no page. Take a name that ends in .html.", page.string());
  }
}

}  // namespace

int report_command(const Request& request) {
  const Settings settings = with_defaults(request.settings);
  if (request.runs.empty()) {
    refuse("`stoker report` needs the folder of a run, or of several: stoker report RUN_DIR...");
  }
  const Path page = settings.out ? Path(*settings.out) : Path(request.runs.front()) / "report.html";
  if (settings.out) {
    check_page(page);
  }
  for (const std::string& flaw : write_run_report({request.runs.begin(), request.runs.end()}, page)) {
    warn("{}", flaw);
  }
  if (!settings.out && request.runs.size() > 1) {
    const Path alone = page.parent_path() / "report-alone.html";
    write_run_report({request.runs.front()}, alone);
    notice("the first run's own page is now {}. With --out, a comparison takes no run's place.", alone.string());
  }
  print_result(*settings.json ? JsonObject().string("report", page.string()).text() + "\n"
                              : fmt::format("The report is in {}\n", printable(page.string())));
  return 0;
}

}  // namespace stoker
