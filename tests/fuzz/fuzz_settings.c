/* The input is a variable, "NAME=VALUE" without the prefix. Its value is tried on every setting. */
#include "tests/fuzz/fuzz.h"

static void try_value(const struct ga_setting *setting, const char *value)
{
	struct ga_config config, again;
	struct ga_text error = {0};
	struct ga_text printed = {0};

	ga_config_init(&config);
	again = config;
	if (ga_config_set(&config, setting->name, value, &error)) {
		REQUIRE(fuzz_is_message(&error, 512));
	} else {
		ga_config_format(&config, setting, &printed);
		REQUIRE(ga_config_set(&again, setting->name, printed.data, &error) == 0);
		REQUIRE(ga_amount_bytes(config.max_reserved, 1000) ==
			ga_amount_bytes(again.max_reserved, 1000));
		REQUIRE(config.idle_timeout_ms == again.idle_timeout_ms);
		ga_config_skips(&config, value);
	}
	REQUIRE(!ga_config_differs(&config, &again, setting));
	ga_text_finish(&error);
	ga_text_finish(&printed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct ga_text variable = {0};
	struct ga_text errors = {0};
	struct ga_config config;

	ga_text_add(&variable, "GPUALLOC_");
	ga_text_append(&variable, (const char *)data, size);
	ga_config_init(&config);
	if (ga_config_load(&config, (char *[]){variable.data, NULL}, &errors)) {
		REQUIRE(errors.data[--errors.length] == '\n');
		errors.data[errors.length] = '\0';
		REQUIRE(fuzz_is_message(&errors, 1024));
		REQUIRE(fuzz_is_default(&config));
	}

	const char *equals = strchr(variable.data, '=');
	for (size_t i = 0; equals && i < ga_settings_count; i++)
		try_value(&ga_settings[i], equals + 1);
	ga_text_finish(&variable);
	ga_text_finish(&errors);
	return 0;
}
