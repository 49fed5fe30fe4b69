#include "runtime/schedule.h"

#include <algorithm>

namespace torch_vk::runtime {

std::vector<std::vector<size_t>> schedule(std::span<const std::span<const Access>> commands) {
  // The ends of all ranges cut memory into pieces that an access covers wholly or not at all.
  std::vector<Address> cuts;
  for (const auto& accesses : commands) {
    for (const Access& access : accesses) cuts.insert(cuts.end(), {access.begin, access.end});
  }
  std::ranges::sort(cuts);
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());

  // The first waves in which a piece may be read, and written.
  struct Piece {
    size_t readable = 0;
    size_t writable = 0;
  };
  std::vector<Piece> pieces(cuts.size());
  const auto pieces_of = [&](const Access& access) {
    const auto at = [&](Address cut) { return pieces.begin() + (std::ranges::lower_bound(cuts, cut) - cuts.begin()); };
    return std::span(at(access.begin), at(access.end));
  };

  std::vector<std::vector<size_t>> waves;
  for (size_t position = 0; position < commands.size(); ++position) {
    size_t wave = 0;
    for (const Access& access : commands[position]) {
      for (const Piece& piece : pieces_of(access))
        wave = std::max(wave, access.writes ? piece.writable : piece.readable);
    }
    for (const Access& access : commands[position]) {
      for (Piece& piece : pieces_of(access)) {
        piece.writable = std::max(piece.writable, wave + 1);
        if (access.writes) piece.readable = wave + 1;
      }
    }
    if (wave == waves.size()) waves.emplace_back();
    waves[wave].push_back(position);
  }
  return waves;
}

}  // namespace torch_vk::runtime
