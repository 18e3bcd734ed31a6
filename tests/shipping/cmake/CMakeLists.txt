cmake_minimum_required(VERSION 3.19)
project(user C)

# Each is a request that this version must not satisfy.
foreach(request "${VERSION}.1" "999" "0...<${VERSION}" "0;EXACT")
    find_package(corewire ${request} QUIET)
    if(corewire_FOUND)
        message(FATAL_ERROR "corewire ${corewire_VERSION} was taken for ${request}")
    endif()
endforeach()

find_package(corewire REQUIRED)
find_package(corewire ${MAJOR} REQUIRED)
find_package(corewire 0...${VERSION} REQUIRED)
find_package(corewire ${VERSION} EXACT REQUIRED)

add_executable(shared ping_pong.c)
target_link_libraries(shared corewire::corewire)
add_executable(static ping_pong.c)
target_link_libraries(static corewire::static)

add_custom_target(play COMMAND corewire::command run -n 2 $<TARGET_FILE:shared>)
