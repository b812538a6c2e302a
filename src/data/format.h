#pragma once

#include "data/sources.h"

namespace stoker {

// Sets a source's format from its first bytes and its name, and for a table its dialect and fields. A format that we
// know but cannot read is refused by name.
void detect_format(Source& source, const ColumnChoice& choice);

// Sets the columns of a source of records, from its header or its first records.
void detect_columns(Source& source, const ColumnChoice& choice);

}  // namespace stoker
