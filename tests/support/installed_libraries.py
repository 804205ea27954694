"""One call into each of many installed libraries, with what it must give."""

import base64
import bz2
import hashlib
import lzma
import math
import uuid
import zlib
from dataclasses import dataclass, field

import numpy as np
from scipy import special

TEXT = b"the rain in Spain stays mainly in the plain"
SHA256 = hashlib.sha256(TEXT).digest()
UUID = uuid.UUID(int=3**80)
X = np.array([3.0, -1, 4, 1.5])


@dataclass(frozen=True)
class Case:
    """An op whose first output must be `expected`. `classes` gives each class's destructor."""

    header: str
    libraries: str
    signature: str
    call: str
    arguments: tuple
    expected: object
    options: dict = field(default_factory=dict)
    classes: dict = field(default_factory=dict)


C = [
    Case(
        "sqlite3.h",
        "sqlite3",
        "(sql: str, n: int) -> (value: int, db: Database, query: Query)",
        """{
            if (sqlite3_open(":memory:", &db) || sqlite3_prepare_v2(db, sql, -1, &query, NULL))
                return fail("%s", sqlite3_errmsg(db));
            sqlite3_bind_int64(query, 1, n);
            if (sqlite3_step(query) != SQLITE_ROW) return fail("no row");
            value = sqlite3_column_int64(query, 0);
        }""",
        ("select ? * 3", 2**40),
        3 * 2**40,
        classes={"Database": "sqlite3_close_v2", "Query": "sqlite3_finalize"},
    ),
    Case(
        "zlib.h",
        "z",
        "(packed: bytes, n: int) -> (data: bytes)",
        """{
            z_stream z = {0};
            z.next_in = (Bytef *)packed, z.avail_in = len(packed);
            z.next_out = allocate(data, n), z.avail_out = n;
            if (inflateInit(&z) != Z_OK) return fail("cannot start");
            int status = inflate(&z, Z_FINISH);
            inflateEnd(&z);
            return status != Z_STREAM_END;
        }""",
        (zlib.compress(TEXT), len(TEXT)),
        TEXT,
    ),
    Case(
        "zstd.h",
        "zstd",
        "(frame: bytes) -> (n: int)",
        "ZSTD_getFrameContentSize(frame, len(frame))",
        (b"\x28\xb5\x2f\xfd\x20\x05\x29\0\0hello",),  # a frame of one raw block
        5,
    ),
    Case(
        "bzlib.h",
        "bz2",
        "(packed: bytes, n: int) -> (data: bytes)",
        "BZ2_bzBuffToBuffDecompress(allocate(data, n), &n, (char *)packed, len(packed), 0, 0)",
        (bz2.compress(TEXT), len(TEXT)),
        TEXT,
    ),
    Case(
        "lzma.h",
        "lzma",
        "(packed: uint8[N], n: int) -> (data: uint8[n])",
        "lzma_stream_buffer_decode(&+UINT64_MAX, 0, NULL, packed, &0, N, data, &0, n)",
        (lzma.compress(TEXT), len(TEXT)),
        list(TEXT),
    ),
    Case(
        "lz4.h",
        "lz4",
        "(block: uint8[N], n: int) -> (data: uint8[n])",
        "LZ4_decompress_safe(block, data, N, n) != n",
        (b"\x50hello", 5),  # a token that says five literal bytes follow
        list(b"hello"),
    ),
    Case(
        "brotli/decode.h",
        "brotlidec",
        "(packed: bytes, n: int) -> (data: bytes)",
        """BrotliDecoderDecompress(len(packed), packed, &n, allocate(data, n))
               != BROTLI_DECODER_RESULT_SUCCESS""",
        (b"\x0b\x02\x80hello\x03", 5),  # one uncompressed block, and an empty last one
        b"hello",
    ),
    Case(
        "libdeflate.h",
        "deflate",
        "(data: bytes, start: int) -> (checksum: int)",
        "libdeflate_adler32(start, data, len(data))",
        (TEXT, 7),
        zlib.adler32(TEXT, 7),
    ),
    Case(
        "xxhash.h",
        "xxhash",
        "(data: uint8[N]) -> (digest: uint64[()])",
        "*digest = XXH64(data, N, 0)",
        (b"",),
        0xEF46DB3751D8E999,  # xxHash's published value for no input
    ),
    Case(
        "sodium.h",
        "sodium",
        "(data: bytes) -> (digest: bytes)",
        "crypto_hash_sha256(allocate(digest, crypto_hash_sha256_BYTES), data, len(data))",
        (TEXT,),
        SHA256,
    ),
    Case(
        "openssl/evp.h",
        "crypto",
        "(data: uint8[N]) -> (text: str)",
        "(void)EVP_EncodeBlock(allocate(text, EVP_ENCODE_LENGTH(N)), data, N)",
        (TEXT,),
        base64.b64encode(TEXT).decode(),
    ),
    Case(
        "gcrypt.h",
        "gcrypt",
        "(data: uint8[N]) -> (digest: uint8[32])",
        "!gcry_check_version(NULL), gcry_md_hash_buffer(GCRY_MD_SHA256, digest, data, N)",
        (TEXT,),
        list(SHA256),
    ),
    Case(
        "nettle/sha2.h",
        "nettle",
        "(data: bytes) -> (digest: bytes)",
        """{
            struct sha256_ctx state;
            sha256_init(&state);
            sha256_update(&state, len(data), data);
            sha256_digest(&state, SHA256_DIGEST_SIZE, allocate(digest, SHA256_DIGEST_SIZE));
        }""",
        (TEXT,),
        SHA256,
    ),
    Case(
        "gmp.h",
        "gmp",
        "(n: int) -> (digits: str)",
        """{
            mpz_t z;
            mpz_init(z);
            mpz_fac_ui(z, n);
            if (mpz_sgn(z) > 0) mpz_get_str(allocate(digits, mpz_sizeinbase(z, 10) + 2), 10, z);
            mpz_clear(z);
        }""",
        (40,),
        str(math.factorial(40)),
    ),
    Case(
        "mpfr.h",
        "mpfr",
        "(n: int) -> (root: float)",
        """{
            MPFR_DECL_INIT(x, 200);
            mpfr_set_ui(x, n, MPFR_RNDN);
            mpfr_sqrt(x, x, MPFR_RNDN);
            root = mpfr_get_d(x, MPFR_RNDN);
        }""",
        (2,),
        math.sqrt(2),
    ),
    Case(
        "gsl/gsl_statistics_double.h",
        "gsl gslcblas",
        "(x: float64[N]) -> (variance: float)",
        "gsl_stats_variance(x, 1, N)",
        (X,),
        X.var(ddof=1),
    ),
    Case(
        "fftw3.h",
        "fftw3",
        "(x: float64[N]) -> (y: complex128[N // 2 + 1])",
        """{
            fftw_plan plan = fftw_plan_dft_r2c_1d(N, (double *)x, y, FFTW_ESTIMATE);
            fftw_execute(plan);
            fftw_destroy_plan(plan);
        }""",
        (X,),
        np.fft.rfft(X),
    ),
    Case(
        "cblas.h",
        "openblas",
        "(a: float64[M, N], x: float64[N]) -> (y: Zeros[float64[M]])",
        "cblas_dgemv(CblasRowMajor, CblasNoTrans, M, N, 1, a, N, x, 1, 0, y, 1)",
        (np.tri(3, 4), X),
        np.tri(3, 4) @ X,
    ),
    Case(
        "lapacke.h",
        "lapacke",
        "(a: complex128[M, N]) -> (norm: float)",
        "LAPACKE_zlange(LAPACK_ROW_MAJOR, 'F', M, N, a, N)",
        (np.array([[3 + 4j, 12j]]),),
        13.0,
    ),
    Case(
        "cerf.h",
        "cerf",
        "(x: float, sigma: float, gamma: float) -> (y: float)",
        "voigt(x, sigma, gamma)",
        (0.5, 1.5, 2.0),
        special.voigt_profile(0.5, 1.5, 2.0),
    ),
    Case(
        "pcre2.h",
        "pcre2-8",
        "(pattern: bytes) -> (groups: int)",
        """{
            pcre2_code *code = pcre2_compile(pattern, len(pattern), PCRE2_UTF, &0, &0, NULL);
            uint32_t count;
            int status = pcre2_pattern_info(code, PCRE2_INFO_CAPTURECOUNT, &count);
            pcre2_code_free(code);
            groups = count;
            return status;
        }""",
        (b"(a)(?:b)(c(d))",),
        3,
        {"define_macros": [("PCRE2_CODE_UNIT_WIDTH", "8")]},
    ),
    Case(
        "utf8proc.h",
        "utf8proc",
        "(code: int) -> (is_upper: bool)",
        "utf8proc_get_property(code)->category == UTF8PROC_CATEGORY_LU",
        (ord("É"),),
        True,
    ),
    Case(
        "cjson/cJSON.h",
        "cjson",
        "(text: str) -> (total: float)",
        """{
            cJSON *array = cJSON_Parse(text), *item;
            cJSON_ArrayForEach(item, array) { total += item->valuedouble; }
            cJSON_Delete(array);
        }""",
        ("[1, 2.5, 4]",),
        7.5,
    ),
    Case(
        "jansson.h",
        "jansson",
        "(key: str, n: int) -> (text: str)",
        """{
            json_t *object = json_pack("{sI}", key, (json_int_t)n);
            json_dumpb(object, allocate(text, 100), 100, JSON_COMPACT | JSON_INDENT(0));
            json_decref(object);
        }""",
        ("n", 2**40),
        f'{{"n":{2**40}}}',
    ),
    Case(
        "yaml.h",
        "yaml",
        "(text: bytes) -> (items: int)",
        """{
            yaml_parser_t parser;
            yaml_document_t document;
            yaml_parser_initialize(&parser);
            yaml_parser_set_input_string(&parser, text, len(text));
            int loaded = yaml_parser_load(&parser, &document);
            yaml_parser_delete(&parser);
            if (!loaded) return fail("not YAML");
            yaml_node_t *root = yaml_document_get_root_node(&document);
            items = root->data.sequence.items.top - root->data.sequence.items.start;
            yaml_document_delete(&document);
        }""",
        (b"[a, b, [c, d]]",),
        3,
    ),
    Case(
        "expat.h",
        "expat",
        "(text: str) -> (line: int)",
        """{
            XML_Parser parser = XML_ParserCreate(NULL);
            if (XML_Parse(parser, text, len(text), XML_TRUE) == XML_STATUS_ERROR)
                line = XML_GetCurrentLineNumber(parser);
            XML_ParserFree(parser);
        }""",
        ("<a>\n<b>\n</a>",),
        3,
    ),
    Case(
        "libxml/parser.h",
        "xml2",
        "(text: str) -> (root: str)",
        """{
            xmlDocPtr document = xmlReadMemory(text, len(text), NULL, NULL, XML_PARSE_NONET);
            root = (const char *)xmlDocGetRootElement(document)->name;
            xmlFreeDoc(document);
        }""",
        ("<tree><leaf/></tree>",),
        "tree",
        {"extra_include_paths": ["/usr/include/libxml2"]},
    ),
    Case(
        "png.h",
        "png",
        "(data: uint8[4]) -> (n: int)",
        "!png_access_version_number(), png_get_uint_32(data)",
        (b"\xf1\x02\x03\x04",),
        0xF1020304,
    ),
    Case(
        "jpeglib.h",
        "jpeg",
        "(quality: int) -> (percent: int)",
        "jpeg_quality_scaling(quality)",
        (75,),
        200 - 2 * 75,
    ),
    Case(
        "uuid/uuid.h",
        "uuid",
        "(data: uint8[16]) -> (text: str)",
        "uuid_unparse_lower(data, allocate(text, UUID_STR_LEN))",
        (UUID.bytes,),
        str(UUID),
    ),
    Case(
        "ffi.h",
        "ffi",
        "(x: float) -> (y: float)",
        """{
            ffi_cif cif;
            ffi_type *types[] = {&ffi_type_double};
            double (*function)(double) = cbrt;
            double argument = x, result;
            void *arguments[] = {&argument};
            if (ffi_prep_cif(&cif, FFI_DEFAULT_ABI, 1, &ffi_type_double, types)) return 1;
            ffi_call(&cif, FFI_FN(function), &result, arguments);
            y = result;
        }""",
        (27.0,),
        3.0,
    ),
    Case(
        "unicode/uchar.h",
        "icuuc",
        "(code: int) -> (upper: int)",
        "u_toupper(code)",
        (ord("ж"),),
        ord("Ж"),
    ),
    Case(
        "idn2.h",
        "idn2",
        "(name: str) -> (ascii: str)",
        """{
            char *found;
            int status = idn2_to_ascii_8z(name, &found, IDN2_NONTRANSITIONAL);
            if (status != IDN2_OK) return fail("%s", idn2_strerror(status));
            ascii = found;
            idn2_free(found);
        }""",
        ("bücher",),
        "bücher".encode("idna").decode(),
    ),
    Case(
        "samplerate.h",
        "samplerate",
        "(x: int16[N]) -> (y: float32[N])",
        "src_short_to_float_array(x, y, N)",
        (np.int16([-32768, 8192]),),
        [-1, 0.25],
    ),
    # These two define macros with everyday names, such as `move`, `clear`, `Bool` and `None`.
    Case(
        "curses.h",
        "ncurses",
        "(n: int) -> (name: str)",
        "keyname(KEY_F(n))",
        (3,),
        "KEY_F(3)",
    ),
    Case(
        "X11/Xlib.h",
        "X11",
        "(geometry: str) -> (width: int, x: int, y: int, height: int)",
        "!XParseGeometry(geometry, &x, &y, &width, &height)",
        ("640x480+1+2",),
        640,
    ),
    Case(
        "freetype/freetype.h",
        "freetype",
        "(a: int, b: int, c: int) -> (rounded: int)",
        "FT_MulDiv(a, b, c)",
        (1000, 20, 3),
        round(1000 * 20 / 3),
        {"extra_include_paths": ["/usr/include/freetype2"]},
    ),
    Case(
        "cublas_v2.h",
        "cublas",
        "() -> (major: int)",
        "cublasGetProperty(MAJOR_VERSION, &major)",
        (),
        13,
    ),
]

CXX = [
    Case(
        "fmt/core.h",
        "fmt",
        "(name: str, n: int, x: float) -> (text: str)",
        'fmt::format("{:>5} {:#x} {:.2f}", name, n, x)',
        ("ab", 255, 0.125),
        "{:>5} {:#x} {:.2f}".format("ab", 255, 0.125),
    ),
    Case(
        "glm/glm.hpp",
        "",
        "(a: float64[3], b: float64[3]) -> (c: float64[3])",
        """{
            glm::dvec3 v = glm::cross(glm::dvec3(a[0], a[1], a[2]), glm::dvec3{b[0], b[1], b[2]});
            for (int i = 0; i < 3; i++) c[i] = v[i];
        }""",
        (X[:3], X[1:]),
        np.cross(X[:3], X[1:]),
    ),
    Case(
        "nlohmann/json.hpp",
        "",
        "(text: str, key: str, i: int) -> (value: int)",
        "nlohmann::json::parse(text).at(key).at(i).get<int64_t>()",
        ('{"a": [5, 6, 7]}', "a", 2),
        7,
    ),
    Case(
        "tinyxml2.h",
        "tinyxml2",
        "(text: str) -> (n: int)",
        """{
            tinyxml2::XMLDocument document;
            if (document.Parse(text, len(text))) return fail("%s", document.ErrorStr());
            return document.RootElement()->QueryInt64Attribute("n", &n);
        }""",
        ('<a n="12"/>',),
        12,
    ),
    Case(
        "re2/re2.h",
        "re2",
        "(text: str, pattern: str) -> (n: int)",
        "!RE2::PartialMatch(text, pattern, &n)",
        ("room 101", r"(\d+)"),
        101,
    ),
    Case(
        "snappy.h",
        "snappy",
        "(packed: bytes) -> (data: bytes)",
        """{
            std::string found;
            if (!snappy::Uncompress((const char *)packed, len(packed), &found)) return 1;
            data = found;
        }""",
        (b"\x05\x10hello",),  # the length, and a tag for five literal bytes
        b"hello",
    ),
    Case(
        "double-conversion/double-conversion.h",
        "double-conversion",
        "(x: float) -> (text: str)",
        """{
            using namespace double_conversion;
            StringBuilder builder(allocate(text, 32), 32);
            DoubleToStringConverter::EcmaScriptConverter().ToShortest(x, &builder);
        }""",
        (0.1 + 0.2,),
        repr(0.1 + 0.2),
    ),
    Case(
        "yaml-cpp/yaml.h",
        "yaml-cpp",
        "(text: str, key: str) -> (value: str)",
        "YAML::Load(text)[key].as<std::string>()",
        ("a: b\nc: d", "c"),
        "d",
    ),
    Case(
        "eigen3/Eigen/Core",
        "",
        "(x: float64[N], n: int) -> (norm: float)",
        "Eigen::Map<const Eigen::VectorXd>(x, N).head(n).norm()",
        (X, 3),
        np.linalg.norm(X[:3]),
    ),
    Case(
        "boost/crc.hpp",
        "",
        "(data: uint8[N]) -> (checksum: int)",
        "{ boost::crc_32_type crc; crc.process_bytes(data, N); checksum = crc.checksum(); }",
        (TEXT,),
        zlib.crc32(TEXT),
    ),
]
