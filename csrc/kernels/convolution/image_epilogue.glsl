// The epilogue of a correlation's image. It follows correlation.glsl.
#define OUTPUT_AXES (DIMS + 2)
#include "product/epilogue.glsl"

// `feature` counts through all the groups.
Coordinates image_coordinates(Position pixel, uint feature) {
  Coordinates place;
  UNROLL for (uint dim = 0; dim < DIMS; ++dim)
    place.at[dim] = pixel.at[dim];
  place.at[DIMS] = feature;
  place.at[DIMS + 1] = pixel.outer;
  return place;
}
