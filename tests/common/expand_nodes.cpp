// Prints each argument's nodes on a line, for a comparison with scontrol.
#include <cstdio>

#include "common/node_list.hpp"

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    std::string line;
    for (const std::string& name :
         ddpd::expand_node_list(argv[i]).value_or(std::vector<std::string>{"?"}))
      line += (line.empty() ? "" : " ") + name;
    std::puts(line.c_str());
  }
}
