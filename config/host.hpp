#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/environment.hpp"

// What a job's file leaves to the machine.
namespace ddpd::config {

/// The cores that this process may run on.
int usable_cpus();

/// NVIDIA devices that a process with this CUDA_VISIBLE_DEVICES (null: unset) would see.
int visible_gpus(const char* visible_devices);

/// The names in a CUDA_VISIBLE_DEVICES, whether those devices are there or not.
std::vector<std::string> listed_gpus(const std::string& visible_devices);

struct Lookup {
  std::filesystem::path program;  // empty if there is none
  std::string problem;
};

/// Finds a command's first word as execvp() would in `workdir`, with `search_path` for PATH.
Lookup find_program(const std::string& word, const std::filesystem::path& workdir,
                    const std::string& search_path);

/// By its name: python, python3.12.
bool is_python(const std::filesystem::path& program);

/// The interpreter that torchrun would use: PYTHON_EXEC, or else the one beside this program, as in
/// a virtual environment, or else the one on PATH.
std::string default_python(const Environment& environment);

}  // namespace ddpd::config
