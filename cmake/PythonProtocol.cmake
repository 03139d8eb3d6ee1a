# Translates the constants of protocol/ that Python needs into worker/python/ddpd/_protocol.py.
#
#   cmake -P cmake/PythonProtocol.cmake                writes that file
#   cmake -DCHECK=ON -P cmake/PythonProtocol.cmake     fails if it is out of date; each build runs this
#
# The result is kept in the repository, so that mypy and editors see it without a build.
cmake_minimum_required(VERSION 3.25)
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)
set(output ${root}/worker/python/ddpd/_protocol.py)

# Sets `result` to a header's code, without comments. Semicolons would split CMake's lists.
function(read_header header result)
  file(READ ${root}/protocol/${header} code)
  string(REGEX REPLACE "//[^\n]*" "" code "${code}")
  string(REPLACE ";" "" code "${code}")
  set(${result} "${code}" PARENT_SCOPE)
endfunction()

# Appends "<indent>SOME_NAME = <value>" to `text`, for the C++ name kSomeName.
macro(append_constant indent cpp_name value)
  string(REGEX REPLACE "([A-Z])" "_\\1" python_name ${cpp_name})
  string(SUBSTRING ${python_name} 2 -1 python_name)
  string(TOUPPER ${python_name} python_name)
  string(APPEND text "${indent}${python_name} = ${value}\n")
endmacro()

function(add_number header name)
  read_header(${header} code)
  if(NOT code MATCHES " ${name} = ([0-9]+) *\n")
    message(FATAL_ERROR "protocol/${header} does not define ${name} as a number")
  endif()
  append_constant("" ${name} ${CMAKE_MATCH_1})
  return(PROPAGATE text)
endfunction()

function(add_enum header name)
  read_header(${header} code)
  if(NOT code MATCHES "enum (class )?${name} [^{]*{([^}]*)}")
    message(FATAL_ERROR "protocol/${header} does not define the enum ${name}")
  endif()
  string(REGEX MATCHALL "k[^,]+" enumerators "${CMAKE_MATCH_2}")
  string(APPEND text "\n\nclass ${name}:\n    \"\"\"See protocol/${header}.\"\"\"\n\n")
  set(next 0)
  foreach(enumerator IN LISTS enumerators)
    if(NOT enumerator MATCHES "^(k[A-Za-z0-9]+)( = ([0-9]+))?[ \n]*$")
      message(FATAL_ERROR "Cannot translate the enumerator `${enumerator}` of ${name}")
    elseif(CMAKE_MATCH_2)
      set(next ${CMAKE_MATCH_3})
    endif()
    append_constant("    " ${CMAKE_MATCH_1} ${next})
    math(EXPR next "${next} + 1")
  endforeach()
  return(PROPAGATE text)
endfunction()

function(add_variables)
  read_header(variables.hpp code)
  string(REGEX MATCHALL "k[A-Za-z0-9]+ = \"[^\"]*\"" definitions "${code}")
  string(APPEND text "\n\nclass Variable:\n    \"\"\"See protocol/variables.hpp.\"\"\"\n\n")
  foreach(definition IN LISTS definitions)
    string(REGEX MATCH "^(.*) = \"(.*)\"$" ignored "${definition}")
    set(literal "\"${CMAKE_MATCH_2}\"")
    string(REGEX REPLACE " = .*" "" name "${definition}")
    append_constant("    " ${name} "\${literal}")
  endforeach()
  return(PROPAGATE text)
endfunction()

set(text [["""The constants of protocol/. Do not edit: `cmake -P cmake/PythonProtocol.cmake` writes this.

They are plain classes because an enum.IntEnum is slower to define, at every worker's start.
"""

]])
add_number(region.hpp kLabelBytes)
add_number(keep_memory.hpp kVerdictBytes)
add_number(keep_memory.hpp kKeyBytes)
add_enum(region.hpp Milestone)
add_enum(progress.hpp Source)
add_enum(progress.hpp Activity)
add_enum(script_status.hpp ScriptState)
add_enum(script_status.hpp Request)
add_enum(script_status.hpp Handover)
add_enum(metric_families.hpp Family)
add_enum(step_event.hpp StepEvent)
add_enum(step_event.hpp BucketTiming)
add_variables()

if(NOT CHECK)
  file(WRITE ${output} "${text}")
  return()
endif()
file(READ ${output} current)
if(NOT current STREQUAL text)
  message(FATAL_ERROR "${output} does not match protocol/. Run: cmake -P ${CMAKE_CURRENT_LIST_FILE}")
endif()
