# A user's project. WANTED is the version to ask for, and LIBRARY the target to link.
cmake_minimum_required(VERSION 3.19)
project(user C)

find_package(shstore ${WANTED} REQUIRED)
find_package(shstore REQUIRED) # as a dependency's own package would
find_package(PkgConfig REQUIRED)
pkg_check_modules(luajit REQUIRED IMPORTED_TARGET luajit)

add_executable(tool tool.c)
target_link_libraries(tool ${LIBRARY})

add_executable(host host.c)
target_link_libraries(host ${LIBRARY} PkgConfig::luajit)
