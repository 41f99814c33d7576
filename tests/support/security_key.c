/* A security key for OpenSSH's SSH_SK_PROVIDER. The program in TEST_KEY is its chip: it prints the public key, or,
   given the flags, the PIN and the data in hex, a signature. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { uint8_t *data; size_t size; } Bytes;
typedef struct { uint8_t flags; Bytes key, handle, signature, certificate, authenticator_data; } Enrolled;
typedef struct { uint8_t flags; uint32_t counter; Bytes first, second; } Signed;

static Bytes ask(const char *arguments) {
    char command[4096];
    snprintf(command, sizeof command, "\"$TEST_KEY\" %s", arguments);
    FILE *chip = popen(command, "r");
    Bytes answer = {malloc(64), 0};
    answer.size = fread(answer.data, 1, 64, chip);
    pclose(chip);
    return answer;
}

uint32_t sk_api_version(void) { return 0xa0000; }

int sk_load_resident_keys(void) { return -2; }

int sk_enroll(uint32_t algorithm, void *challenge, size_t size, char *application, uint8_t flags, char *pin,
              void *options, Enrolled **result) {
    *result = calloc(1, sizeof **result);
    **result = (Enrolled){flags, ask(""), {calloc(1, 1), 1}, {calloc(1, 1), 1}};
    return 0;
}

int sk_sign(uint32_t algorithm, uint8_t *data, size_t size, char *application, void *handle, size_t handle_size,
            uint8_t flags, char *pin, void *options, Signed **result) {
    char arguments[2048];
    int at = snprintf(arguments, 100, "%d '%.20s' ", flags, pin ? pin : "");
    for (size_t each = 0; each < size && each < 900; each++) at += sprintf(arguments + at, "%02x", data[each]);
    Bytes signature = ask(arguments);
    if (!signature.size) return -3;
    *result = calloc(1, sizeof **result);
    **result = (Signed){flags, 0, signature};
    return 0;
}
