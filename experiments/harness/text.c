#include "text.h"

#include <locale.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

void text_list_add(text_list *list, const char *text)
{
    list->items = grow_array(list->items, &list->count, sizeof *list->items);
    list->items[list->count - 1] = text;
}

size_t text_list_intern(text_list *list, const char *text)
{
    for (size_t i = list->count; i-- > 0;)
        if (strcmp(list->items[i], text) == 0)
            return i;
    text_list_add(list, text);
    return list->count - 1;
}

void text_list_free(text_list *list)
{
    free(list->items);
    *list = (text_list){0};
}

char *format_text(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return allocated(length < 0 ? NULL : text);
}

/* Names in files are UTF-8 whatever the user's locale is. */
__attribute__((constructor)) static void read_text_as_utf8(void)
{
    setlocale(LC_CTYPE, "C.UTF-8");
}

size_t write_printable(FILE *file, const char *text, const char *(*special)(char))
{
    size_t total = 0;
    for (const char *end = text + strlen(text); text < end;) {
        wchar_t character;
        size_t length = mbrtowc(&character, text, (size_t)(end - text), &(mbstate_t){0});
        int width = length <= (size_t)(end - text) ? wcwidth(character) : -1;
        const char *other = special && length == 1 ? special(*text) : NULL;
        char escape[5];
        if (!other && width < 0) {
            snprintf(escape, sizeof escape, "\\x%02x", (unsigned char)*text);
            other = escape;
        }
        if (file)
            fwrite(other ? other : text, 1, other ? strlen(other) : length, file);
        total += other ? strlen(other) : (size_t)width;
        text += other ? 1 : length;
    }
    return total;
}

static const char *in_csv(char character)
{
    return character == '"' ? "\"\"" : character == '\n' ? "\n" : NULL;
}

void write_csv_text(FILE *file, const char *text)
{
    char first = text[strspn(text, " \n")];
    const char *quote = strpbrk(text, "\",;\n") ? "\"" : "";
    fprintf(file, "%s%s", quote, first && strchr("=+-@", first) ? "'" : "");
    write_printable(file, text, in_csv);
    fputs(quote, file);
}

static void write_shell_word(FILE *file, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=:,./@%";
    if (*word && !word[strspn(word, plain)]) {
        fputs(word, file);
        return;
    }
    fputc('\'', file);
    for (; *word; word++)
        if (*word == '\'')
            fputs("'\\''", file);
        else
            fputc(*word, file);
    fputc('\'', file);
}

char *shell_command(size_t count, const char *const *words)
{
    char *command;
    size_t length;
    FILE *file = allocated(open_memstream(&command, &length));
    for (size_t i = 0; i < count; i++) {
        fputs(i ? " " : "", file);
        write_shell_word(file, words[i]);
    }
    return allocated(fclose(file) == 0 ? command : NULL);
}
