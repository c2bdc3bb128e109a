# rbolt_optimize(<target> PROFILE <file> [TRAIN <word>...] [FLAGS <flag>...])
#
# Optimizes and verifies the target after each link, if the profile exists, and links it again when that changes.
# The linker's own output is kept beside it, with the suffix .linked.
# With TRAIN, the target <target>-train runs that command, in which {} is the program, and writes the profile.
#
# Needs CMake 3.14. Set RBOLT_EXECUTABLE if rbolt is not on PATH.
include_guard(GLOBAL)

function(rbolt_optimize target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PROFILE" "TRAIN;FLAGS")
  if(NOT arg_PROFILE OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "The usage is rbolt_optimize(<target> PROFILE <file> [TRAIN <word>...] [FLAGS <flag>...])")
  endif()
  find_program(RBOLT_EXECUTABLE rbolt)
  if(NOT RBOLT_EXECUTABLE)
    message(FATAL_ERROR "rbolt is not on PATH. Install it, or set RBOLT_EXECUTABLE.")
  endif()
  get_filename_component(profile "${arg_PROFILE}" ABSOLUTE)
  set(output "$<TARGET_FILE:${target}>")

  target_link_options(${target} PRIVATE "LINKER:--emit-relocs")
  add_custom_command(TARGET ${target} POST_BUILD VERBATIM
    COMMAND "${CMAKE_COMMAND}" -E copy "${output}" "${output}.linked")

  # Only a glob makes the build notice a file that comes or goes.
  string(REGEX REPLACE "([[*?])" "[\\1]" pattern "${profile}")
  file(GLOB found CONFIGURE_DEPENDS "${pattern}")
  if(found)
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${profile}")
    add_custom_command(TARGET ${target} POST_BUILD VERBATIM
      COMMAND "${RBOLT_EXECUTABLE}" "${output}.linked" -o "${output}" "-data=${profile}"
        -O -verify -update-debug-sections ${arg_FLAGS})
  else()
    message(STATUS "rbolt: ${target} is not optimized, because there is no ${profile}")
  endif()

  if(arg_TRAIN)
    add_custom_target(${target}-train VERBATIM USES_TERMINAL
      COMMAND "${RBOLT_EXECUTABLE}" pgo "${output}.linked" -o /dev/null "-keep-profile=${profile}"
        ${arg_FLAGS} -- ${arg_TRAIN})
    add_dependencies(${target}-train ${target})
  endif()
endfunction()
