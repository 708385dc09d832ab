/* The only object that differs between the builds of the driver. */
extern const int driver_version;
const int driver_version = SIM_VERSION;
