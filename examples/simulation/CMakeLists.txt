cmake_minimum_required(VERSION 3.16)
project(galaxy C)

find_package(shstore REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(luajit REQUIRED IMPORTED_TARGET luajit)

add_executable(host host.c)
target_link_libraries(host shstore::shstore PkgConfig::luajit m)
