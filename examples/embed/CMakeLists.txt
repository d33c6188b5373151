# cmake -S examples/embed -B /tmp/embed -DCMAKE_PREFIX_PATH=PREFIX && cmake --build /tmp/embed

cmake_minimum_required(VERSION 3.16)
project(embed C CXX)
find_package(Gemmsmith 0.1 REQUIRED)

add_executable(compile_layer compile_layer.cc)
target_compile_features(compile_layer PRIVATE cxx_std_17)
target_link_libraries(compile_layer Gemmsmith::gemmsmith)

add_executable(run_layer run_layer.c)
target_link_libraries(run_layer Gemmsmith::gemmsmith_runtime)

add_executable(generate generate.cc)
target_compile_features(generate PRIVATE cxx_std_20)
target_link_libraries(generate Gemmsmith::gemmsmith_runtime)
