/* Gives wine a tool. NAME.exe runs the command in NAME.exe.command, with its own arguments after
 * it.
 *
 * A command that begins with / is a Linux program, such as the cross build of MinGW's gcc. It is
 * given Linux's spelling of each path. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

static char *narrow(const wchar_t *wide) {
    int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    char *text = malloc(size);
    WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, size, NULL, NULL);
    return text;
}

static char *for_linux(const wchar_t *wide) {
    char *text = narrow(wide);
    if (strncmp(text, "-D", 2) == 0) return text;
    for (char *at = text; (at = strchr(at, '\\'));) *at = '/';
    for (char *at = text; (at = strstr(at, "Z:/"));) memmove(at, at + 2, strlen(at + 2) + 1);
    return text;
}

static char *variable(const wchar_t *name) {
    return _wgetenv(name) ? for_linux(_wgetenv(name)) : "";
}

/* Wine's pipes are not Linux's, so the output goes through a file. */
static int run_on_linux(char *program, int count, wchar_t **arguments) {
    wchar_t folder[MAX_PATH], output[MAX_PATH];
    GetCurrentDirectoryW(MAX_PATH, folder);
    swprintf(output, MAX_PATH, L"%ls.%lu.output", _wpgmptr, GetCurrentProcessId());
    char *script =
        "cd \"$1\" && export LC_ALL=C INCLUDE=\"$2\" LIB=\"$3\" && shift 3 && \"$@\" >\"$0\" 2>&1";
    char *first[] = {"/bin/sh",
                     "-c",
                     script,
                     for_linux(output),
                     for_linux(folder),
                     variable(L"INCLUDE"),
                     variable(L"LIB"),
                     program};
    char **words = memcpy(calloc(count + 8, sizeof *words), first, sizeof first);
    for (int i = 1; i < count; i++)
        words[7 + i] = wcscmp(arguments[i], L"nul") ? for_linux(arguments[i]) : "/dev/null";
    int (*spawn)(char **, int) =
        (void *)GetProcAddress(GetModuleHandleW(L"ntdll.dll"), "__wine_unix_spawnvp");
    int status = spawn(words, 1);
    FILE *file = _wfopen(output, L"rb");
    for (int letter; file && (letter = getc(file)) != EOF;) putchar(letter);
    if (file) fclose(file);
    DeleteFileW(output);
    return status;
}

static int run_on_windows(const char *command) {
    static wchar_t line[32768];
    const wchar_t *own = GetCommandLineW(), *end = wcschr(own + 1, *own == '"' ? '"' : ' ');
    MultiByteToWideChar(CP_UTF8, 0, command, -1, line, 32768);
    wcscat(wcscat(line, L" "), end ? end + 1 : L"");
    STARTUPINFOW start = {sizeof start};
    PROCESS_INFORMATION child;
    DWORD status = 127;
    if (CreateProcessW(NULL, line, NULL, NULL, TRUE, 0, NULL, NULL, &start, &child)) {
        WaitForSingleObject(child.hProcess, INFINITE);
        GetExitCodeProcess(child.hProcess, &status);
    }
    return status;
}

int wmain(int count, wchar_t **arguments) {
    wchar_t path[MAX_PATH];
    char command[4096] = "";
    swprintf(path, MAX_PATH, L"%ls.command", _wpgmptr);
    FILE *file = _wfopen(path, L"rb");
    if (!file || !fread(command, 1, sizeof command - 1, file)) return 127;
    return *command == '/' ? run_on_linux(command, count, arguments) : run_on_windows(command);
}
