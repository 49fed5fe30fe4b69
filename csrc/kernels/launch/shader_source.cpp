#include "kernels/launch/shader_source.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "kernels/launch/dtypes.h"
#include "kernels/launch/shader_files.h"

namespace torch_vk::kernels {
namespace {

class SourceWriter {
 public:
  template <class... Parts>
  void define(std::string_view name, const Parts&... value) {
    ((text_ << "#define " << name << ' ') << ... << value) << '\n';
  }

  void undefine(std::string_view name) { text_ << "#undef " << name << '\n'; }

  void include(std::string_view file) {
    const auto found = std::ranges::find(shader_files(), file, &ShaderFile::name);
    TORCH_CHECK(found != shader_files().end(), "A shader includes \"", file, "\", which is not in torch-vk's library");
    append(file, found->text);
  }

  // Included files guard themselves with #ifndef, as a C header does. `#line 1` starts the count of lines anew.
  void append(std::string_view name, std::string_view text) {
    constexpr std::string_view kInclude = "#include \"";
    mark_line(1, name);
    std::istringstream lines{std::string(text)};
    std::string line;
    for (int number = 1; std::getline(lines, line); ++number) {
      if (line.starts_with(kInclude)) {
        include(line.substr(kInclude.size(), line.find('"', kInclude.size()) - kInclude.size()));
        mark_line(number + 1, name);
      } else {
        text_ << line << '\n';
        if (line == "#line 1") number = 0;
      }
    }
  }

  std::string text() const {
    return "#version 460\n#extension GL_GOOGLE_cpp_style_line_directive : require\n" + text_.str();
  }

 private:
  void mark_line(int number, std::string_view file) { text_ << "#line " << number << " \"" << file << "\"\n"; }

  std::ostringstream text_;
};

void define_capabilities(SourceWriter& source, const runtime::Capabilities& capabilities, const Variant& variant) {
  source.define("THREADS", variant.threads);
  source.define("SUBGROUP_SIZE", subgroup_size_for(capabilities, variant.threads, variant.subgroup_size));
  source.define("HAS_FLOAT16", capabilities.float16);
  source.define("HAS_FLOAT_ATOMICS", capabilities.float_atomics);
  source.define("HAS_INT64_ATOMICS", capabilities.int64_atomics);
  source.define("SHORT_UNROLLING", capabilities.short_unrolling);
  // These also bring the SPIR-V's execution modes into the disk cache's key, which is the source.
  source.define("KEEPS_FLOAT16_DENORMALS", capabilities.keeps_float16_denormals);
  source.define("KEEPS_FLOAT32_DENORMALS", capabilities.keeps_float32_denormals);
  source.define("KEEPS_FLOAT64_DENORMALS", capabilities.keeps_float64_denormals);
}

// A test may revise a device to take dot products that it lacks. Then lib/dot.glsl computes them in plain arithmetic.
void define_dot_products(SourceWriter& source, const runtime::Capabilities& revised, const runtime::Capabilities& own) {
  source.define("HAS_FLOAT16_DOT", revised.float16_dot && own.float16_dot);
  source.define("HAS_BFLOAT16_DOT", revised.bfloat16_dot && own.bfloat16_dot);
  source.define("HAS_INT8_DOT", revised.int8_dot && own.int8_dot);
}

void define_dtype(SourceWriter& source, const std::string& name, c10::ScalarType dtype) {
  const ShaderType& type = shader_type(dtype);
  source.define(name, "Pointer", type.name);
  source.define(name + "Type", type.name);
  source.define(name + "Value", type.value);
  source.define(name + "Kind", type.kind);
  source.define(name + "Size", c10::elementSize(dtype));
}

void declare_pointer(SourceWriter& source, c10::ScalarType dtype) {
  define_dtype(source, "Element", dtype);
  source.define("to_element_value", "to_", shader_type(dtype).value);
  source.include("lib/pointer.glsl");
  for (const char* macro :
       {"Element", "ElementType", "ElementValue", "ElementKind", "ElementSize", "to_element_value"}) {
    source.undefine(macro);
  }
}

// A file may have several `main`s, for the preprocessor to choose from.
std::string with_early_return(std::string text) {
  constexpr std::string_view kMain = "\nvoid main() {";
  size_t at = text.find(kMain);
  TORCH_INTERNAL_ASSERT(at != std::string::npos, "A shader has no line that begins with \"void main() {\"");
  for (; at != std::string::npos; at = text.find(kMain, at + 1)) {
    text.insert(at + kMain.size(), " if (Bytes4(launch.verdict).bits != 0) return;");
  }
  return text;
}

}  // namespace

std::string shader_source(const ShaderTemplate& shader, const Variant& variant,
                          const runtime::Capabilities& capabilities, const runtime::Adapter& adapter) {
  std::set<c10::ScalarType> dtypes;
  for (const Define& define : variant.defines) {
    if (define.is_dtype) dtypes.insert(static_cast<c10::ScalarType>(define.value));
  }
  const bool float64 = dtypes.contains(c10::kDouble) || dtypes.contains(c10::kComplexDouble);
  TORCH_CHECK_TYPE(!float64 || capabilities.float64, shader.name, ": ", adapter.name,
                   " cannot compute in float64 or complex128. Convert to float32, or use the CPU.");

  SourceWriter source;
  define_capabilities(source, capabilities, variant);
  define_dot_products(source, capabilities, adapter.capabilities);
  source.define("USES_FLOAT64", float64);
  source.define("USES_FLOAT16", dtypes.contains(c10::kHalf) || dtypes.contains(c10::kComplexHalf));
  source.define("USES_COMPLEX", std::ranges::any_of(dtypes, c10::isComplexType));
  source.define("ARGUMENTS_IN_MEMORY", shader.arguments_in_memory);
  source.define("SKIPPABLE_STEP", shader.skippable);
  source.include("lib/prelude.glsl");
  for (const c10::ScalarType dtype : dtypes) declare_pointer(source, dtype);
  for (const Define& define : variant.defines) {
    if (define.is_dtype) {
      define_dtype(source, define.name, static_cast<c10::ScalarType>(define.value));
    } else {
      source.define(define.name, define.value);
    }
  }
  source.append(shader.name, shader.declarations);
  if (!shader.file.empty()) source.include(shader.file);
  return shader.skippable ? with_early_return(source.text()) : source.text();
}

}  // namespace torch_vk::kernels
