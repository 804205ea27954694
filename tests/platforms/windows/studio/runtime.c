/* What a DLL takes from Microsoft's msvcrt.lib, beyond the functions of the C library. */
#pragma comment(lib, "ucrt")
#pragma comment(lib, "mingwex")
#pragma comment(lib, "kernel32")
#pragma comment(lib, "gcc")
#pragma comment(linker, "/alternatename:__chkstk=___chkstk_ms")

typedef void (*Initializer)(void);
#pragma section(".CRT$XCA", read)
#pragma section(".CRT$XCZ", read)
__declspec(allocate(".CRT$XCA")) Initializer first_initializer[1];
__declspec(allocate(".CRT$XCZ")) Initializer last_initializer[1];

int _DllMainCRTStartup(void *module, unsigned reason, void *reserved) {
    for (Initializer *each = first_initializer; reason == 1 && each < last_initializer; each++)
        if (*each) (*each)();
    return 1;
}

#pragma section(".tls", read, write)
#pragma section(".tls$ZZZ", read, write)
__declspec(allocate(".tls")) char _tls_start;
__declspec(allocate(".tls$ZZZ")) char _tls_end;
unsigned _tls_index;
const void *const _tls_used[5] = {&_tls_start, &_tls_end, &_tls_index};

void ___chkstk_ms(void);
void (*const stack_probe)(void) = ___chkstk_ms;
void _fpreset(void) {}
int _fltused;
unsigned long long __security_cookie = 1;
__attribute__((naked)) void __security_check_cookie(void) { __asm__("ret"); }
int __GSHandlerCheck(void) { return 1; }
int atexit(Initializer function) { return 0; }
void __mingw_raise_matherr(void) {}
