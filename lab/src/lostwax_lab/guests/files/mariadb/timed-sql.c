/* Times statements over one connection to the local MariaDB.
 *
 * Each line of input is "TIMES BYTES STATEMENT". The statement is prepared and run so many times,
 * with that many random bytes for its "?". The answer is a line of JSON, with the seconds that the
 * runs took and the first number of the last result.
 */
#include <err.h>
#include <mysql.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Making new random bytes for each row would take longer than storing them. */
#define PAYLOAD "/srv/payload"
static char noise[16 << 20];

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void measure(MYSQL_STMT *statement, const char *text, unsigned times, unsigned long bytes)
{
    long long first = 0;
    MYSQL_BIND row = {.buffer_type = MYSQL_TYPE_LONG_BLOB, .length = &bytes};
    MYSQL_BIND result = {.buffer_type = MYSQL_TYPE_LONGLONG, .buffer = &first};
    if (mysql_stmt_prepare(statement, text, strlen(text)))
        errx(1, "%s: %s", text, mysql_stmt_error(statement));
    unsigned columns = mysql_stmt_field_count(statement);
    if (columns > 1 || mysql_stmt_param_count(statement) != (bytes > 0))
        errx(1, "%s: one column at most, and one ? if there are bytes", text);

    double began = now();
    while (times--) {
        row.buffer = noise + random() % (sizeof noise - bytes);
        if ((bytes && mysql_stmt_bind_param(statement, &row)) || mysql_stmt_execute(statement) ||
            (columns && (mysql_stmt_bind_result(statement, &result) ||
                         mysql_stmt_store_result(statement) || mysql_stmt_fetch(statement))))
            errx(1, "%s: %s", text, mysql_stmt_error(statement));
    }
    printf("{\"seconds\": %f, \"first\": %lld}\n", now() - began, first);
    fflush(stdout);
}

int main(void)
{
    FILE *payload = fopen(PAYLOAD, "r");
    if (!payload || fread(noise, sizeof noise, 1, payload) != 1)
        err(1, PAYLOAD);
    MYSQL *server = mysql_init(NULL);
    if (!mysql_real_connect(server, NULL, "root", NULL, "test", 0, "/run/mariadb.sock", 0))
        errx(1, "%s", mysql_error(server));

    unsigned times;
    unsigned long bytes;
    char text[1024];
    while (scanf("%u %lu %1023[^\n]", &times, &bytes, text) == 3) {
        if (bytes >= sizeof noise)
            errx(1, "a value must be shorter than %zu bytes", sizeof noise);
        MYSQL_STMT *statement = mysql_stmt_init(server);
        measure(statement, text, times, bytes);
        mysql_stmt_close(statement);
    }
    mysql_close(server);
}
