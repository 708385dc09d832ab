/* unbuilt.c: stands in until replay.c is linked. */
#include "tools/ctl/commands.h"
#include "tools/ctl/output.h"

__attribute__((weak)) int ctl_replay(const struct ctl_args *args)
{
	return ctl_fail("%s is not written yet", args->command->name);
}
