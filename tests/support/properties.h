/* What must hold for any input to a parser. The seeded tests and the fuzzers share these. */
#ifndef QG_TESTS_PROPERTIES_H
#define QG_TESTS_PROPERTIES_H

#include "quantgap.h"

/* Gives NULL, or the promise that was broken. Counts valid input in `accepted`. */
typedef const char *property(qg_context *context, const char *text, size_t *accepted);

/* It is refused in one line, or its small tensors read as they were listed. Text that could name a file
 * outside the working folder is passed over. */
property source_violation;

/* As a format and as a chip: it is refused in one line, or its `spec` parses to the same. */
property spec_violation;

/* Valid input to start from: lists that end with NULL, and files in the working folder. */
extern const char *const sample_sources[], *const sample_specs[];
void write_sample_files(void);

#endif
