// Everything that a C++ training program uses.
#pragma once

#include "metrics/record/record.hpp"
#include "worker/collectives.hpp"
#include "worker/data_parallel.hpp"
#include "worker/distributed.hpp"
