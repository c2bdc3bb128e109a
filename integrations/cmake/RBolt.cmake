# rbolt_optimize(<target> PROFILE <file> [TRAIN <word>...] [FLAGS <flag>...] [MIN_COVERAGE <n>] [MAX_STALE <n>])
#
# Optimizes and verifies the target after each link, if the profile exists, and links it again when that changes.
# The linker's own output is kept beside it, with the suffix .linked.
# The target <target>-check-profile, which is part of `all`, fails if under MIN_COVERAGE percent of the profile can be
# used (90), or if over MAX_STALE percent of it is for code that has changed (20).
# With TRAIN, the target <target>-train runs that command and writes the profile. In the command, {} is the program.
# Without {}, and for a library, the instrumented file takes the target's place while the command runs.
#
# Needs CMake 3.14, or 3.21 for a target that is linked with -s. Set RBOLT_EXECUTABLE if rbolt is not on PATH.
include_guard(GLOBAL)

# Linkers refuse -s together with --emit-relocs, and a profile needs the names. -s can come from many variables and
# properties, some set later, so a launcher takes it out of the final command. It leaves a note to strip afterwards.
function(_rbolt_defer_stripping target note)
  set(launcher "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/rbolt-link")
  file(WRITE "${launcher}" [[
note=$1; shift; rm -f "$note"
case " $* " in *[\ ,]-s[\ ,]* | *[\ ,]--strip-all[\ ,]*) ;; *) exec "$@" ;; esac
previous=
for word; do
  shift; new=$word
  case $previous:$word in
    -Xlinker:-s | -Xlinker:--strip-all) new=--emit-relocs ;;
    *:-s) new=-Wl,--emit-relocs ;;
    *:-Wl,*) new=$(printf %s "$word" | sed -E 's/,(-s|--strip-all)(,|$)/,--emit-relocs\2/g') ;;
  esac
  [ "$new" = "$word" ] || : >"$note"
  previous=$word; set -- "$@" "$new"
done
exec "$@"
]])
  foreach(language C CXX)
    get_property(earlier TARGET ${target} PROPERTY ${language}_LINKER_LAUNCHER)
    set_property(TARGET ${target} PROPERTY ${language}_LINKER_LAUNCHER sh "${launcher}" "${note}" ${earlier})
  endforeach()
endfunction()

# Does what follows a link, with the command in ARGN as the optimizing step. Ninja runs the POST_BUILD commands of a
# versioned library again whenever it renews the symbolic links, so they must do nothing unless the linker has just run.
function(_rbolt_after_link target notes)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/rbolt-after-link")
  file(WRITE "${script}" [[
set -e; notes=$1 output=$2 strip=$3; shift 3
if [ -e "$notes-fresh" ]; then rm -f "$output.linked"; cp "$output" "$output.linked"; "$@"; rm "$notes-fresh"; fi
if [ -e "$notes-strip" ]; then "$strip" "$output"; rm "$notes-strip"; fi
]])
  add_custom_command(TARGET ${target} PRE_LINK VERBATIM COMMAND "${CMAKE_COMMAND}" -E touch "${notes}-fresh")
  add_custom_command(TARGET ${target} POST_BUILD VERBATIM
    COMMAND sh "${script}" "${notes}" "$<TARGET_FILE:${target}>" "${CMAKE_STRIP}" ${ARGN})
endfunction()

function(rbolt_optimize target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PROFILE;MIN_COVERAGE;MAX_STALE" "TRAIN;FLAGS")
  if(NOT arg_PROFILE OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "The usage is rbolt_optimize(<target> PROFILE <file> [TRAIN <word>...] [FLAGS <flag>...] "
      "[MIN_COVERAGE <percent>] [MAX_STALE <percent>])")
  endif()
  if(NOT DEFINED arg_MIN_COVERAGE)
    set(arg_MIN_COVERAGE 90)
  endif()
  if(NOT DEFINED arg_MAX_STALE)
    set(arg_MAX_STALE 20)
  endif()
  find_program(RBOLT_EXECUTABLE rbolt)
  if(NOT RBOLT_EXECUTABLE)
    message(FATAL_ERROR "rbolt is not on PATH. Install it, or set RBOLT_EXECUTABLE.")
  endif()
  get_filename_component(profile "${arg_PROFILE}" ABSOLUTE)
  set(output "$<TARGET_FILE:${target}>")
  set(notes "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.rbolt")

  target_link_options(${target} PRIVATE "LINKER:--emit-relocs")
  _rbolt_defer_stripping(${target} "${notes}-strip")

  # Only a glob makes the build notice a file that comes or goes.
  string(REGEX REPLACE "([[*?])" "[\\1]" pattern "${profile}")
  file(GLOB found CONFIGURE_DEPENDS "${pattern}")
  if(found)
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${profile}")
    _rbolt_after_link(${target} "${notes}" "${RBOLT_EXECUTABLE}" "${output}.linked" -o "${output}" "-data=${profile}"
      -O -verify -update-debug-sections ${arg_FLAGS})
    # The limits are a target of their own, because training needs the program to build whatever its profile is like.
    # A debug build's code is not what the profile is of.
    add_custom_command(OUTPUT "${notes}-checked" DEPENDS ${target} "${profile}" VERBATIM
      COMMENT "Checking the profile of ${target}"
      COMMAND "${RBOLT_EXECUTABLE}" inspect "${output}.linked" "-data=${profile}" "-log-file=${notes}-log" -O
        "-min-coverage=$<IF:$<CONFIG:Debug>,0,${arg_MIN_COVERAGE}>" "-max-stale=$<IF:$<CONFIG:Debug>,100,${arg_MAX_STALE}>"
        ${arg_FLAGS}
      COMMAND "${CMAKE_COMMAND}" -E touch "${notes}-checked")
    add_custom_target(${target}-check-profile ALL DEPENDS "${notes}-checked")
  else()
    message(STATUS "rbolt: ${target} is not optimized, because there is no ${profile}")
    _rbolt_after_link(${target} "${notes}" true)
  endif()

  if(arg_TRAIN)
    get_property(type TARGET ${target} PROPERTY TYPE)
    string(FIND "${arg_TRAIN}" "{}" mark)
    set(place)
    if(mark EQUAL -1 OR NOT type STREQUAL "EXECUTABLE")
      set(place "-in-place-of=${output}")
    endif()
    add_custom_target(${target}-train VERBATIM USES_TERMINAL
      COMMAND "${RBOLT_EXECUTABLE}" pgo "${output}.linked" -o /dev/null "-keep-profile=${profile}" ${place}
        ${arg_FLAGS} -- ${arg_TRAIN})
    add_dependencies(${target}-train ${target})
  endif()
endfunction()
