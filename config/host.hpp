#pragma once

#include <filesystem>
#include <string>
#include <vector>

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

}  // namespace ddpd::config
