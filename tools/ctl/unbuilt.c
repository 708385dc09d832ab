/* unbuilt.c: commands that are in the table and not yet written. */
#include "tools/ctl/commands.h"
#include "tools/ctl/output.h"

#define UNBUILT(function)                                                      \
	__attribute__((weak)) int function(const struct ctl_args *args)        \
	{                                                                      \
		return ctl_fail("%s is not written yet", args->command->name); \
	}

UNBUILT(ctl_run)
UNBUILT(ctl_list)
UNBUILT(ctl_stats)
UNBUILT(ctl_get)
UNBUILT(ctl_top)
UNBUILT(ctl_empty_cache)
UNBUILT(ctl_cache)
UNBUILT(ctl_set)
UNBUILT(ctl_reset_peak)
UNBUILT(ctl_reset_totals)
UNBUILT(ctl_snapshot)
UNBUILT(ctl_sites)
UNBUILT(ctl_replay)
UNBUILT(ctl_doctor)
UNBUILT(ctl_complete)
UNBUILT(ctl_manual)
