/* census.h: a snapshot of every pool, with the live blocks summed by site. Calls no driver. */
#pragma once
#include "core/snapshot.h"
#include "shim/source.h"

struct ga_census_pool {
	struct ga_snapshot snapshot;
	int device;
	uint64_t history_floor; /* the snapshot reflects its events after this one */
	uint64_t history_end;	/* and up to this one */
	const struct ga_source *source;
};

struct ga_holding {
	uint64_t bytes;
	uint64_t blocks;
};

struct ga_census {
	struct ga_census_pool *pools; /* by pool number */
	size_t pool_count;
	struct ga_holding *holdings; /* by site */
	uint32_t site_count;
};

/* Returns 0, or -ENOMEM with nothing to finish. */
int ga_census_take(struct ga_census *census);
void ga_census_finish(struct ga_census *census);
/* With history on and blocks live, appends `title` and lines for the sites that hold most. */
void ga_census_describe_holders(const char *title, struct ga_text *text);
