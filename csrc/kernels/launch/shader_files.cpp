#include "kernels/launch/shader_files.h"

#include <c10/util/Exception.h>

#include <filesystem>
#include <forward_list>
#include <fstream>

#include "runtime/environment.h"

namespace torch_vk::kernels {
namespace {

struct ReplacedFiles {
  explicit ReplacedFiles(const std::filesystem::path& folder)
      : files(embedded_shader_files().begin(), embedded_shader_files().end()) {
    if (folder.empty()) return;
    TORCH_CHECK(std::filesystem::is_directory(folder), "TORCH_VK_SHADER_DIR names \"", runtime::to_text(folder),
                "\", which is not a folder");
    for (ShaderFile& file : files) {
      if (std::ifstream stream(folder / file.name); stream) {
        file.text = texts.emplace_front(std::istreambuf_iterator<char>(stream), std::istreambuf_iterator<char>());
      }
    }
  }

  std::vector<ShaderFile> files;
  std::forward_list<std::string> texts;
};

}  // namespace

std::span<const ShaderFile> shader_files() {
  static const auto& replaced = *new ReplacedFiles(runtime::to_path(runtime::environment_text("TORCH_VK_SHADER_DIR")));
  return replaced.files;
}

}  // namespace torch_vk::kernels
