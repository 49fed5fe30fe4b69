// Lets tests read and replace the figures by which kernels choose their tiles, so that one device runs what another
// would. tests/support/devices.py is the other half, and keeps them within what the device can run.
#include <map>
#include <variant>

#include "backend/bindings.h"
#include "backend/device.h"
#include "runtime/arithmetic/matrix_shapes.h"

namespace torch_vk {
namespace {

// A figure is one number, or the three of a matrix's shape.
using Numbers = std::vector<int64_t>;
using Figures = c10::Dict<std::string, Numbers>;
using Field = std::variant<bool Capabilities::*, uint32_t Capabilities::*, runtime::MatrixShape Capabilities::*>;

const std::map<std::string, Field>& fields() {
  static const std::map<std::string, Field> table{
      {"float64", &Capabilities::float64},
      {"float16_dot", &Capabilities::float16_dot},
      {"bfloat16_dot", &Capabilities::bfloat16_dot},
      {"int8_dot", &Capabilities::int8_dot},
      {"subgroup_size", &Capabilities::subgroup_size},
      {"min_subgroup_size", &Capabilities::min_subgroup_size},
      {"max_subgroup_size", &Capabilities::max_subgroup_size},
      {"float16_matrix", &Capabilities::float16_matrix},
      {"bfloat16_matrix", &Capabilities::bfloat16_matrix},
      {"int8_matrix", &Capabilities::int8_matrix},
      {"compute_units", &Capabilities::compute_units},
      {"thread_registers", &Capabilities::thread_registers},
      {"subgroup_registers", &Capabilities::subgroup_registers},
      {"unit_registers", &Capabilities::unit_registers},
      {"unit_shared_memory_bytes", &Capabilities::unit_shared_memory_bytes},
      {"max_threads", &Capabilities::max_threads},
      {"shared_memory_bytes", &Capabilities::shared_memory_bytes},
  };
  return table;
}

Numbers to_numbers(uint32_t value) { return {value}; }
Numbers to_numbers(const runtime::MatrixShape& shape) { return {shape.m, shape.n, shape.k}; }

void assign(bool& value, const Numbers& numbers) { value = numbers.at(0) != 0; }
void assign(uint32_t& value, const Numbers& numbers) { value = static_cast<uint32_t>(numbers.at(0)); }
void assign(runtime::MatrixShape& shape, const Numbers& numbers) {
  const auto side = [&](size_t index) { return static_cast<uint32_t>(numbers.at(index)); };
  shape = {.m = side(0), .n = side(1), .k = side(2)};
}

Figures device_figures() {
  const Capabilities& current = open_device(current_device()).capabilities();
  Figures figures;
  for (const auto& [name, field] : fields()) {
    figures.insert(name, std::visit([&](auto member) { return to_numbers(current.*member); }, field));
  }
  return figures;
}

void set_device_figures(const Figures& figures) {
  open_device(current_device()).revise([&](Capabilities& revised) {
    for (const auto& figure : figures) {
      const auto field = fields().find(figure.key());
      TORCH_CHECK(field != fields().end(), "A device has no figure \"", figure.key(), "\"");
      std::visit([&](auto member) { assign(revised.*member, figure.value()); }, field->second);
    }
  });
}

// All that the current device could use, by the name of the figure.
c10::Dict<std::string, std::vector<Numbers>> matrix_shapes() {
  using runtime::MatrixType;
  c10::Dict<std::string, std::vector<Numbers>> offered;
  for (const auto& [name, type] :
       {std::pair("float16_matrix", MatrixType::float16), std::pair("bfloat16_matrix", MatrixType::bfloat16),
        std::pair("int8_matrix", MatrixType::int8)}) {
    std::vector<Numbers> shapes;
    for (const auto& shape : runtime::matrix_shapes(open_device(current_device()).adapter(), type)) {
      shapes.push_back(to_numbers(shape));
    }
    offered.insert(name, shapes);
  }
  return offered;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  define_binding(m, "device_figures", device_figures);
  define_binding(m, "set_device_figures", set_device_figures);
  define_binding(m, "matrix_shapes", matrix_shapes);
}

}  // namespace torch_vk
