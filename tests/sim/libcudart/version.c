/* The only object that differs between the builds of the runtime. */
__attribute__((visibility("hidden"))) extern const int rt_version;
const int rt_version = SIM_VERSION;
