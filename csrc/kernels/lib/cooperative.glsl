// Enables cooperative matrices. Their elements have the dtype parameter `Data`, unless the kernel defines MatrixType.
#pragma use_vulkan_memory_model
#extension GL_KHR_cooperative_matrix : require

#ifndef MatrixType
#define MatrixType DataType
#endif

#if MatrixType == BFLOAT16
#extension GL_EXT_bfloat16 : require
#define MatrixElement bfloat16_t
#elif MatrixType == INT8
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#define MatrixElement int8_t
#else
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define MatrixElement float16_t
#endif

#define MatrixA coopmat<MatrixElement, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MatrixB coopmat<MatrixElement, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define MatrixSum coopmat<DataValue, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor
#define COLUMN_MAJOR gl_CooperativeMatrixLayoutColumnMajor
