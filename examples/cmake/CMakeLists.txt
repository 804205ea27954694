cmake_minimum_required(VERSION 3.19)
project(clamp LANGUAGES C)

# A plugin needs pyffiops' headers, and links to nothing.
if(NOT PYFFIOPS_INCLUDE_DIR)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -m pyffiops include
    OUTPUT_VARIABLE PYFFIOPS_INCLUDE_DIR OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
endif()

add_library(clamp MODULE clamp.c)
target_include_directories(clamp PRIVATE "${PYFFIOPS_INCLUDE_DIR}")
set_target_properties(clamp PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
