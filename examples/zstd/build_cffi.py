from pyffiops.build import Plugin

plugin = Plugin("squeeze.libzstd", libraries=["zstd"])
plugin.include("zstd.h")
plugin.type("Compressor", "ZSTD_freeCCtx", "Settings, and workspace that is kept between calls.")
plugin.op("version", "() -> (text: str)", cpu="ZSTD_versionString()")
plugin.op(
    "compressor",
    '(level: int = 3, strategy: Literal["auto", "fast", "lazy"] = "auto") -> (c: Compressor)',
    "Make a compressor. A level beyond zstd's range counts as the nearest one in it.",
    cpu="""{
        if (!(c = ZSTD_createCCtx())) return fail(PFO_MEMORY_ERROR, "no memory for a context");
        ZSTD_CCtx_setParameter(c, ZSTD_c_compressionLevel, level);
        if (strategy != "auto")
            ZSTD_CCtx_setParameter(c, ZSTD_c_strategy, strategy == "fast" ? ZSTD_fast : ZSTD_lazy);
    }""",
)
plugin.op(
    "compress",
    "(c: Mut[Compressor], data: uint8[N]) -> (frame: bytes)",
    cpu="""{
        void *work = scratch(ZSTD_compressBound(N));
        size_t n = ZSTD_compress2(c, work, ZSTD_compressBound(N), data, N);
        if (ZSTD_isError(n)) return fail("%s", ZSTD_getErrorName(n));
        memcpy(allocate(frame, n), work, n);
    }""",
)
plugin.op(
    "decompress",
    "(frame: uint8[N], limit: int = 1073741824) -> (data: bytes)",
    "Decompress one frame, which must state a size of at most `limit` bytes.",
    cpu="""{
        unsigned long long room = ZSTD_getFrameContentSize(frame, N);
        if (room >= ZSTD_CONTENTSIZE_ERROR) return fail(PFO_VALUE_ERROR, "not a frame with a size");
        if (room > limit) return fail(PFO_VALUE_ERROR, "%d bytes are over the limit", room);
        size_t n = ZSTD_decompress(allocate(data, room), room, frame, N);
        if (ZSTD_isError(n)) return fail(PFO_VALUE_ERROR, "%s", ZSTD_getErrorName(n));
    }""",
)
ffibuilder = plugin.ffibuilder()
