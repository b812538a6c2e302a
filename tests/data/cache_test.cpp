// Shards, and the folder that keeps them.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "data/fixture.h"
#include "data/shard.h"
#include "data/shard_writer.h"
#include "data/texts.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;

using CacheTest = DataTest;

size_t files_in(const Path& folder) {
  return std::distance(fs::directory_iterator(folder), fs::directory_iterator());
}

TEST_F(CacheTest, AShardKeepsEveryDocumentInOrderAndServesAsData) {
  std::vector<std::string> documents;
  std::string content;
  // Enough of them that their ends do not stay in memory.
  for (int i = 0; i < 300000; ++i) {
    documents.push_back(std::to_string(i));
    content += record(documents.back());
  }
  const PreparedData data = prepare({write("a.jsonl", content)});
  EXPECT_TRUE(ids_of(data.stream) == byte_ids(documents));
  const Shard shard(data.statistics.shards.at(0));
  ASSERT_EQ(shard.documents(), 300000);
  int64_t end = 0;
  for (int64_t i = 0; i < shard.documents(); ++i) {
    end += std::ssize(documents[i]) + 1;
    ASSERT_EQ(shard.document_end(i), end);
  }
  EXPECT_EQ(data.statistics.tokens, end);
  EXPECT_EQ(files_in(cache_path), 1);
  options.tokenizer = nullptr;
  EXPECT_EQ(prepare({shard.path()}).stream.fingerprint(), data.stream.fingerprint());
}

TEST_F(CacheTest, TheKeyIsContentAndTokenizerAndNeverPathOrTime) {
  const std::string path = write("a.txt", "one<|endoftext|>two");
  const PreparedData first = prepare({path});
  EXPECT_FALSE(first.statistics.cached);
  const PreparedData copy = prepare({write("b.txt", "one<|endoftext|>two")});
  EXPECT_TRUE(copy.statistics.cached);
  EXPECT_EQ(copy.statistics.special_tokens, 1);
  EXPECT_EQ(copy.stream.fingerprint(), first.stream.fingerprint());

  const auto time = fs::last_write_time(path);
  fs::last_write_time(write("a.txt", "One<|endoftext|>two"), time);
  EXPECT_NE(prepare({path}).stream.fingerprint(), first.stream.fingerprint());

  const MarkingTokenizer marking;
  options.tokenizer = &marking;
  for (const int32_t end : {kEnd, 9}) {
    options.model_end_of_text = end;
    const TokenIds ids = ids_of(prepare({path}).stream);
    EXPECT_EQ(ids.front(), MarkingTokenizer::kBegin);
    EXPECT_EQ(ids.back(), end);
  }
}

TEST_F(CacheTest, AnEntryDamagedInAnyByteOrCutAnywhereIsRebuilt) {
  const std::string path = write("a.jsonl", record("ab") + "?\n" + record("c"));
  warnings_of([&] {
    const Path entry = prepare({path}).statistics.shards.at(0);
    const std::string whole = read_file(entry);
    for (size_t at = 0; at < whole.size(); ++at) {
      std::string flipped = whole;
      flipped[at] ^= 0x40;
      for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
        OutputFile(entry).write(damaged);
        EXPECT_FALSE(prepare({path}).statistics.cached) << at;
        EXPECT_EQ(read_file(entry), whole) << at;
      }
    }
  });
}

TEST_F(CacheTest, AShardAtOddsWithItselfIsRefusedThoughItsChecksumIsRight) {
  const auto shard_of = [&](const std::vector<int64_t>& ends, const Tally& tally) {
    OpenFile file = OpenFile::to_write(folder / "a.shard").value();
    file.clear();
    ShardWriter writer(file, "key", kEnd);
    writer.add({.last = true, .ids = {1, 2, 3, 4}, .document_ends = ends, .tally = tally});
    writer.finish();
    return file.path().string();
  };
  EXPECT_EQ(prepare({shard_of({1, 4}, {.documents = 2})}).statistics.documents, 2);
  for (const std::vector<int64_t>& ends : {std::vector<int64_t>{}, {3}, {5}, {-1, 4}, {5, 4}, {3, 2, 4}}) {
    EXPECT_TRUE(refuses(shard_of(ends, {.documents = std::ssize(ends)}), "is cut short or damaged"));
  }
  for (const Tally& tally : {Tally{.documents = 1}, {.documents = 3}, {.documents = 2, .skipped = -1}}) {
    EXPECT_TRUE(refuses(shard_of({1, 4}, tally), "is cut short or damaged"));
  }
}

TEST_F(CacheTest, InputThatIsRefusedLaterLeavesNothingAndTakesNothing) {
  const auto prepare_without_keeping = [&](const std::string& path) {
    ShardCache cache(cache_path);
    prepare_data(find_sources({path}), options, cache);
  };
  const std::string path = write("a.txt", "a");
  prepare_without_keeping(path);
  EXPECT_FALSE(fs::exists(folder / "cache"));
  prepare({path});
  prepare_without_keeping(path);
  prepare_without_keeping(write("b.txt", "b"));
  EXPECT_EQ(files_in(cache_path), 1);
  EXPECT_TRUE(prepare({path}).statistics.cached);
}

TEST_F(CacheTest, AKillLeavesNoEntryAndItsRemainsAreSweptUp) {
  MarkingTokenizer marking;
  options = {.tokenizer = &marking, .model_end_of_text = 5};
  const std::string path = write("a.txt", repeated("word ", 1000000));
  const auto be_killed = [&] {
    const pid_t child = ::fork();
    if (child == 0) {
      marking.on_encode = [calls = 0]() mutable { ++calls == 15 && ::raise(SIGKILL); };
      prepare({path});
      ::_exit(0);
    }
    int status = 0;
    return ::waitpid(child, &status, 0) == child && WIFSIGNALED(status);
  };
  ASSERT_TRUE(be_killed());
  EXPECT_EQ(files_in(cache_path), 1);
  prepare({write("b.txt", "other")});
  EXPECT_EQ(files_in(cache_path), 1);
  ASSERT_TRUE(be_killed());
  const PreparedData data = prepare({path});
  EXPECT_FALSE(data.statistics.cached);
  EXPECT_EQ(data.stream.size(), 5000004);
  EXPECT_EQ(files_in(cache_path), 2);
}

// The locks belong to descriptors, so threads meet each other just as processes do.
TEST_F(CacheTest, OfManyThatFillItAtOnceOneDoesTheWork) {
  const std::string text = repeated("some words ", 200000);
  const std::string path = write("a.txt", text);
  std::vector<PreparedData> results(4);
  std::vector<std::jthread> threads;
  threads.reserve(results.size());
  for (PreparedData& result : results) {
    threads.emplace_back([&] { result = prepare({path}); });
  }
  threads.clear();
  int workers = 0;
  for (const PreparedData& result : results) {
    EXPECT_TRUE(ids_of(result.stream) == byte_ids({text}));
    workers += result.statistics.cached ? 0 : 1;
  }
  EXPECT_EQ(workers, 1);
  EXPECT_EQ(files_in(cache_path), 1);
}

TEST_F(CacheTest, AFileThatChangesWhileItIsReadIsRefused) {
  MarkingTokenizer marking;
  options = {.tokenizer = &marking, .model_end_of_text = 5};
  marking.on_encode = [&] { write("a.txt", "before and after"); };
  EXPECT_TRUE(refuses(write("a.txt", "before"), "changed while it was being read"));
}

TEST_F(CacheTest, ACacheInsideTheDataIsNotReadAsData) {
  write("a.txt", "a");
  ASSERT_EQ(::setenv("STOKER_CACHE", cache_path.parent_path().c_str(), 1), 0);
  for (int run = 0; run < 2; ++run) {
    EXPECT_EQ(ids_of(prepare({folder.path()}).stream), byte_ids({"a"}));
  }
  ::unsetenv("STOKER_CACHE");
}

TEST_F(CacheTest, AFolderThatCannotBeMadeIsNamed) {
  cache_path = Path(write("file", "x")) / "shards";
  EXPECT_TRUE(throws<Error>([&] { prepare({write("a.txt", "a")}); }, "STOKER_CACHE"));
}

}  // namespace
}  // namespace stoker
