/* Whether HDF5 can reach all of a dataset's values. For those that it cannot, it often reads zeros. */
#ifndef QG_IO_HDF5_STORAGE_H
#define QG_IO_HDF5_STORAGE_H

#include "io/catalog.h"

#include <hdf5.h>

/* Records every file that holds some of the values, and sets item->fault if any are out of reach. */
void qg_check_hdf5_storage(qg_source *source, hid_t dataset, qg_item *item);

#endif
