#pragma once

#include "ir/program.h"

namespace stoker {

// Walks every schedule over the program's real addresses, and throws unless
//   - each op's shape rule holds, and each operand lies within its buffer and each buffer within its allocation;
//   - lasting buffers overlap nothing, and each read of a transient one finds the very value that it names,
//     whichever chunks are left out;
//   - an op writes nothing else that it touches, except exactly in place where it allows that;
//   - side work is waited for within its segment and before any chunk, and until then nothing races with it;
//   - each group of ranks communicates on one lane, and each pass has its own micro-batch's inputs;
//   - a chunk communicates only with tensor ranks, which have the same loss weights and so leave out the same chunks.
void verify(const Program& program);

}  // namespace stoker
