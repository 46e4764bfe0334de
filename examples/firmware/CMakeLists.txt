# A Cortex-M4 firmware with a model in it, for QEMU's mps2-an386 board. From the repository's root:
#
#     python examples/make_model.py net.tflite
#     cmake -S examples/firmware -B build/firmware -DMODEL=net.tflite
#     cmake --build build/firmware --target run
cmake_minimum_required(VERSION 3.20)
set(CMAKE_TOOLCHAIN_FILE ${CMAKE_CURRENT_LIST_DIR}/toolchain.cmake CACHE FILEPATH "")
project(firmware C)

set(MODEL "" CACHE FILEPATH "The .tflite file")
if(NOT MODEL)
  message(FATAL_ERROR "Name a .tflite file with -DMODEL=")
endif()
find_program(TVMC tvmc REQUIRED)

# These are the lines to copy into your own project. They compile the model again whenever its file changes.
add_custom_command(
  OUTPUT net.h net.o
  COMMAND ${TVMC} compile ${MODEL} -f standalone --module-name net --arithmetic micro
          --target "llvm -mcpu=cortex-m4 -mfloat-abi=hard" -o net.tar
  COMMAND ${CMAKE_COMMAND} -E tar xf net.tar
  COMMAND ${CMAKE_COMMAND} -E touch net.h net.o
  DEPENDS ${MODEL}
  VERBATIM)
add_executable(firmware main.c startup.c net.h net.o)
target_include_directories(firmware PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(firmware PRIVATE m) # only for a model that computes with floats

# The board: printf goes to the host through semihosting, and the core finds its vector table at address 0.
target_link_options(firmware PRIVATE --specs=rdimon.specs LINKER:--gc-sections,-u,vectors,--section-start=.vectors=0)
add_custom_target(run
  COMMAND qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -nic none -semihosting
          -kernel $<TARGET_FILE:firmware>
  DEPENDS firmware
  VERBATIM)
