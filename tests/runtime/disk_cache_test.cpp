// The kernel cache on disk: whatever happens to its files, the answer is the stored kernel or a miss.
#include "runtime/compiler/disk_cache.h"

#include <gtest/gtest.h>

#include <fstream>
#include <sstream>
#include <thread>

#include "runtime/platform.h"

namespace torch_vk::runtime {
namespace {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

void write_file(const fs::path& path, const std::string& contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

struct DiskCacheTest : testing::Test {
  void TearDown() override { fs::remove_all(folder); }

  fs::path store_entry() {
    cache.store("key", kernel);
    return fs::directory_iterator(folder)->path();
  }

  bool holds_kernel(const std::string& key) const {
    const std::optional<CachedKernel> found = cache.load(key);
    return found && found->spirv == kernel.spirv && found->pipeline_cache == kernel.pipeline_cache;
  }

  const fs::path folder = fs::path(testing::TempDir()) / to_path("torch-vk-tëst-缓存-" + std::to_string(process_id()));
  DiskCache cache{folder};
  const CachedKernel kernel{.spirv = {0x07230203, 0, 0xffffffff}, .pipeline_cache = {1, 0, 2, 3, 255}};
};

TEST_F(DiskCacheTest, ReturnsWhatWasStoredUnderTheSameKeyOnly) {
  EXPECT_FALSE(cache.load("key"));
  store_entry();
  EXPECT_TRUE(holds_kernel("key"));
  EXPECT_FALSE(cache.load("other"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(DiskCacheTest, MissesOnAnEntryCutAtAnyLength) {
  const fs::path entry = store_entry();
  for (auto size = fs::file_size(entry); size-- > 0;) {
    fs::resize_file(entry, size);
    ASSERT_FALSE(cache.load("key")) << "cut to " << size;
  }
}

TEST_F(DiskCacheTest, MissesOnAnEntryWithAnyBitFlipped) {
  const fs::path entry = store_entry();
  const std::string intact = read_file(entry);
  for (size_t bit = 0; bit < 8 * intact.size(); ++bit) {
    std::string damaged = intact;
    damaged[bit / 8] ^= static_cast<char>(1 << bit % 8);
    write_file(entry, damaged);
    ASSERT_FALSE(cache.load("key")) << "bit " << bit;
  }
}

TEST_F(DiskCacheTest, MissesOnAnotherKeysEntryUnderTheSameName) {
  cache.store("yek", kernel);
  const std::string foreign = read_file(fs::directory_iterator(folder)->path());
  fs::remove_all(folder);
  write_file(store_entry(), foreign);
  EXPECT_FALSE(cache.load("key"));
}

TEST_F(DiskCacheTest, ReplacesADamagedEntry) {
  write_file(store_entry(), "rubbish");
  store_entry();
  EXPECT_TRUE(holds_kernel("key"));
}

TEST_F(DiskCacheTest, StillReadsFromAReadOnlyFolder) {
  store_entry();
  fs::permissions(folder, fs::perms::owner_read | fs::perms::owner_exec);
  EXPECT_NO_THROW(cache.store("other", kernel));
  EXPECT_TRUE(holds_kernel("key"));
  fs::permissions(folder, fs::perms::owner_all);
}

// Unlike permissions, this stops root too.
TEST_F(DiskCacheTest, MissesWhereItsFolderCannotBeMade) {
  write_file(folder, "a file in the way");
  EXPECT_NO_THROW(cache.store("key", kernel));
  EXPECT_FALSE(cache.load("key"));
  EXPECT_EQ(read_file(folder), "a file in the way");
}

TEST_F(DiskCacheTest, MissesWhereAFolderHasTakenAnEntrysPlace) {
  const fs::path entry = store_entry();
  fs::remove(entry);
  fs::create_directories(entry / "inside");
  EXPECT_NO_THROW(cache.store("key", kernel));
  EXPECT_FALSE(cache.load("key"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

#ifndef _WIN32  // There a folder inherits who may change it.
TEST_F(DiskCacheTest, MakesItsFolderPrivate) {
  store_entry();
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
}

TEST_F(DiskCacheTest, TrustsNoEntryThatAnotherUserCouldHaveWritten) {
  store_entry();
  fs::permissions(folder, fs::perms::all);
  EXPECT_FALSE(cache.load("key"));
  cache.store("key", kernel);
  EXPECT_TRUE(holds_kernel("key"));
  const fs::path own = folder / ("user-" + user_id());
  EXPECT_EQ(fs::status(own).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::all);
  fs::permissions(own, fs::perms::all);
  EXPECT_FALSE(cache.load("key"));
}
#endif

TEST_F(DiskCacheTest, ErrorsNameTheFolderInUtf8) {
  write_file(folder, "a file in the way");
  try {
    Note{folder, "key", ".note"}.store("text");
    FAIL();
  } catch (const std::runtime_error& error) {
    EXPECT_NE(std::string(error.what()).find("tëst-缓存"), std::string::npos);
  }
}

TEST_F(DiskCacheTest, KeepsToItsCapacityByDeletingWhatWasUsedLongestAgo) {
  constexpr uintmax_t kCapacity = 2000;
  DiskCache small(folder, kCapacity);
  small.store("favourite", kernel);
  const std::string notes(kCapacity, 'x');
  write_file(folder / "notes.kernel", notes);
  for (int count = 0; count < 100; ++count) {
    // File times are coarse, so the entries are aged by hand.
    for (const auto& file : fs::directory_iterator(folder)) {
      fs::last_write_time(file, file.last_write_time() - std::chrono::minutes(1));
    }
    ASSERT_TRUE(small.load("favourite"));
    small.store(std::to_string(count), kernel);
    uintmax_t bytes = 0;
    for (const auto& file : fs::directory_iterator(folder)) bytes += file.file_size();
    ASSERT_LE(bytes - notes.size(), kCapacity);
  }
  EXPECT_FALSE(small.load("0"));
  EXPECT_TRUE(small.load("90"));
  EXPECT_EQ(read_file(folder / "notes.kernel"), notes);
}

TEST_F(DiskCacheTest, NeverShowsHalfAnEntryWhileOthersReplaceIt) {
  store_entry();
  std::vector<std::thread> threads;
  threads.reserve(8);
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&] {
      DiskCache own(folder);
      for (int round = 0; round < 50; ++round) {
        own.store("key", kernel);
#ifdef _WIN32  // There a file cannot be opened while it is being replaced, which is a miss.
        if (const auto found = own.load("key")) EXPECT_EQ(found->spirv, kernel.spirv);
#else
        EXPECT_TRUE(holds_kernel("key"));
#endif
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

}  // namespace
}  // namespace torch_vk::runtime
