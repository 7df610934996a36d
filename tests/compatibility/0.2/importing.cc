// Frozen: see ../README.md. Archives of torch.export.save, as PyTorch 2.14 wrote them for:
//
//   def forward(self, x):  # x is [batch, 3], and average is a buffer of zeros
//       if self.training:
//           x = x + torch.randn_like(x)
//           with torch.no_grad():
//               self.average.lerp_(x.mean(0), 0.5)
//       return self.linear(x - self.average)
#include <fulgur/fulgur.h>

#include <fstream>

#include "../0.1/expect.inc"

using namespace fulgur;

const char* const training_archive =
    "UEsDBBQAAAAIAAAAIQDSRyAIKQAAACQAAAAdAAAAYXJjaGl2ZS9kYXRhL3dlaWdodHMvd2VpZ2h0XzABJADb/+ijjbsT"
    "k54+fkvzvsmL2b6xtGO+U4kePkBrO7x6Yeo+Qt1RvVBLAwQUAAAACAAAACEABUfFqQ8AAAAMAAAAHQAAAGFyY2hpdmUv"
    "ZGF0YS93ZWlnaHRzL3dlaWdodF8xu1QgYzdvtdG+V9kv9gIAUEsDBBQAAAAIAAAAIQBvxtV7BQAAAAwAAAAdAAAAYXJj"
    "aGl2ZS9kYXRhL3dlaWdodHMvd2VpZ2h0XzJjYEAAAFBLAwQUAAAACAAAACEA1EDQIuIAAABjAwAALgAAAGFyY2hpdmUv"
    "ZGF0YS93ZWlnaHRzL21vZGVsX3dlaWdodHNfY29uZmlnLmpzb27FkFFLAzEQhP/KkecirT4U/CsiYb3sXRdzSdxNWuuR"
    "/26Ss4pCEYTDt8xkmEm+WfXeDTSq+25WlhwC35yQxkNsToB40A4mLEotvt6qTadIdACGqfiRExYnCepA/bOt2QGsVDOi"
    "E896wgitz8RzqPf7cif0hlLOD7MC0eTq4l3edN/kYwkyviRiFD0ymK9Bg0fqsdV+tKo+pPY4Z/C1aJeszXUpMpnftnZt"
    "S6JnGFH7YRBcGHwmtrXLwtmnqva5yQXZE4FcBbZbFdiKhP6GBI5Y81dx3P7Acfn6ijwubf8AJOd3UEsDBBQAAAAIAAAA"
    "IQBu8Iq3EAAAAA4AAAAyAAAAYXJjaGl2ZS9kYXRhL2NvbnN0YW50cy9tb2RlbF9jb25zdGFudHNfY29uZmlnLmpzb26r"
    "VkrOz0vLTFeyUqiurQUAUEsDBBQAAAAIAAAAIQBdvsF/GgUAAHQgAAAZAAAAYXJjaGl2ZS9tb2RlbHMvbW9kZWwuanNv"
    "bu1ZUW/jNgz+K4VfbgMCo+02dLhiD3sYDgcc+rAWuIc2EBSLjnW1LZ8kt+mK+++jKNmxMztx0tywYn1KLFGfSH4URdrP"
    "0VLzKmOFEnUO0fuTZz9A/2RZ1dbg39vniBtmoTRK00zJCyccVSyXJXDNHkEuMxt9+zY72Sm7kNxslVww/gCaL2Gr1Apn"
    "57OTSNV2l5p+4yBfKgFB2nK9BOskrNJJFqvKxBzXx5qXokR97yEWkPI6txGu7PqjgTaQp24OkWjLcV1R6F6WAh/PyKrW"
    "L7JkBRRKP23gLJTK8X/KcwOd1edTrV4bESwvwHLBLfdSZSCdGcuTe7fgE2POHMZmM8YKjnqx+EpJQ4qRh1ha9pHZ2eWi"
    "lrlF2bQuEytVyZRGe2ymRNzVwPnPsExVzMhyidt6jZkGW2uHWtZ57ugZ0N65a5QrLkR8463/bhwpm4HeDdHzeBdrImNo"
    "yrGpQkjkyPPBMPATLSucj2mrfTkJi4bJyDADgEb2Bej4EZMIe5Q2QzUtw5QiGJR8kYMYI2la8Pdp2Vizzlwt8/UCPcfO"
    "nOA+ec0TMS1DTc1BoCu2RwoqgJexkMXLgroxZNh/Ab4DIUu/z+n8kPh1Oh87gB3mYAT7zfYN4WbVFs8TU/F1wnP+wpTS"
    "v8iGOYBS7AYKjh3DCLdvHybNFXfmnca/HMJlN16PRiaBDrIZttuXzrDMKRkkH3he0+F6puB3v8I+VU76AqWM/AvWdsOq"
    "8la7P2iPe4iun4qFyn94Zy4u3s1OKmWklQ/w242uYXaCBwSWoOnpR2dehiOd00MXdJs6/MBPpJ+Gr7XUQGlKNKkNxwU8"
    "yMSXXkHPKKlqH3gCVsFm5xnUT4qO9g16bzNPsEGfYtwxlaYGNvQ7dVg5f8IgcE5xT+tA3e6vf8OegwygA/JKdfcx/BqV"
    "J6ynws12zl0z6q7wjWE82yPnujEiqVGBgqnFlwFESmnd8W/jOfGld+Ph2X1igsXLR1oojp1ixyuvy8849RlnrsF+wPE/"
    "/PC2Wm13Pm5420jIWy9YrMqOUrFvJ3Bizb6m4QAO0ZJj84eQgxckbbXv9RgWbSt2qDXe1eXS2G5fenfsVaVMfKkwjEhv"
    "EqbjtS8e9i+Gui8QDqb6sp3xeLPw4ykpseYnJNOQ8snvullDeWO2Nt6NvnuXU2HdcD21Scy0K2tCKWSptPpPVEL9YDn8"
    "Uj6SSf/Pam61Q/G3st37qfO+6c1hUxz21hFO9VRTFr3SDOIqkTeiJ3Wf/sp/c9Yr6HaJl2XJEcU7gupyZipIgrUV11jK"
    "WfBsNXXxaGXtCp5mBesXgXHvk95EXF9hb0PtfPxb1Gk6AthprV09Q4ItUjPltgFtpEHvOoZcyeWRa4Pivmfpoo9/9+m+"
    "xe+6k4D88ASktktAOHop5RuDhOd5+20CQdOvVMdHw2zSzhttyZyCnBRzK2/P0Mg7OgV3+HwXhU7AxLauchyb4Vii8ASu"
    "rBdwJyMMZzIXGjzYHSn0PZB8X9Fb2w79Y92c3DWsh5CJHVDjdj6mhAObR95/Yx7bVzsHlyr9yLVgGAIUiUQMBs/ch1wg"
    "NW9bti61lJg2W0cXIVYDuI0IUZDPWSohF+sDj506YBZwga78K07Xt7sEdhpKQExfaAgmPR6+3jxHmJLpt8CowQTikpnb"
    "na/CEylE6STJoOA9+IJ/obj+1a2QJf0/p71QSqJ22pt+8+fvH68+Xn2I5m2DuoaJzuOzn2P/3a1GtxlUUYB3599QSwME"
    "FAAAAAgAAAAhAOhN2aBNAgAAKQYAACMAAABhcmNoaXZlL2RhdGEvc2FtcGxlX2lucHV0cy9tb2RlbC5wdKVUv2/TQBQ+"
    "240TDKQ/VKmhQzYgFeDaTuwkIIhkIS8eSIOoIhbLdY5g1Y179iWoSEiVUCPxNyCxsPAf8CcwIphhYoGJgaUjd3FxbbdN"
    "CjzpdLL9vu997/y9a5vcHACFAjgRC2AJ2IHz1B3B9Z6NbXF32zP0Inicin3WwT7JEq0hdr1QsAK4NXS9noXhIPQDa6QI"
    "CFQq3TxhDEmm3YeIiSCC4fk2fhi9FBDbZUiOhLguR3Znd4jmTB6j3IYJTNbkxog3OZMZo/wrx/E9DzrY9Qeh8CDowQD2"
    "7rsOFlBhrYMuYCR00MUDdOkFujxGRbFt5guHe+Lrt4SWrvaZLa+AUtyy+MQPdmxsjWAQkkKGvpzpPAqZsr//+eUlFc9M"
    "ZV8F9WP2o7OwbM/tD3bgABt69dQCM0KrUQGtZ+gHS0qwUwUsglYsYGsPQ58enaHf+Ze6f8JzMfYg1XBw99sVnlThp2oo"
    "gnspV61Lhn77PwQAsN86bVFFV5e+rpVIzdJURfPgRqwo/tnXzyupKtBKn970H80+/zJQjg0waT6EgUsc8NymXrbcnqGL"
    "f3kWslpXGnKzqcpyQ61ptaqkaJLakKrVZlOqK5Iq17VaQ9aoys131/QK0VGZqGSo2FhnckAWTijP3gNZdHIAVlLIXwl0"
    "ZqSyJEkTr6ZINhgwZXKyPEkjLqZ4Pid44gHIwpOuKabgmyzIeDeLTfpgPoX9nsCe0X/y95RT4A4HZhinbfL8zaPsMncr"
    "RuYz+0cm2g+5aCe4yacPueg5usFyfITJT/Kj3N9QSwMEFAAAAAgAAAAhADBcNCgFAAAAAwAAABYAAABhcmNoaXZlL2Fy"
    "Y2hpdmVfZm9ybWF0KygxAgBQSwMEFAAAAAgAAAAhACHf2/QDAAAAAQAAABcAAABhcmNoaXZlL2FyY2hpdmVfdmVyc2lv"
    "bjMAAFBLAwQUAAAACAAAACEAlGoQKAQAAAACAAAAFQAAAGFyY2hpdmUvLmRhdGEvdmVyc2lvbjPjAgBQSwMEFAAAAAgA"
    "AAAhAIU94xkIAAAABgAAABEAAABhcmNoaXZlL2J5dGVvcmRlcsvJLCnJSQUAUEsDBBQAAAAIAAAAIQCiwoY/IwAAACgA"
    "AAAeAAAAYXJjaGl2ZS8uZGF0YS9zZXJpYWxpemF0aW9uX2lkFcjBEQAwCAKwlVAEZf/Fes0zqKPVnIxConyopv56nYUx"
    "Qh5QSwECFAMUAAAACAAAACEA0kcgCCkAAAAkAAAAHQAAAAAAAAAAAAAAgAEAAAAAYXJjaGl2ZS9kYXRhL3dlaWdodHMv"
    "d2VpZ2h0XzBQSwECFAMUAAAACAAAACEABUfFqQ8AAAAMAAAAHQAAAAAAAAAAAAAAgAFkAAAAYXJjaGl2ZS9kYXRhL3dl"
    "aWdodHMvd2VpZ2h0XzFQSwECFAMUAAAACAAAACEAb8bVewUAAAAMAAAAHQAAAAAAAAAAAAAAgAGuAAAAYXJjaGl2ZS9k"
    "YXRhL3dlaWdodHMvd2VpZ2h0XzJQSwECFAMUAAAACAAAACEA1EDQIuIAAABjAwAALgAAAAAAAAAAAAAAgAHuAAAAYXJj"
    "aGl2ZS9kYXRhL3dlaWdodHMvbW9kZWxfd2VpZ2h0c19jb25maWcuanNvblBLAQIUAxQAAAAIAAAAIQBu8Iq3EAAAAA4A"
    "AAAyAAAAAAAAAAAAAACAARwCAABhcmNoaXZlL2RhdGEvY29uc3RhbnRzL21vZGVsX2NvbnN0YW50c19jb25maWcuanNv"
    "blBLAQIUAxQAAAAIAAAAIQBdvsF/GgUAAHQgAAAZAAAAAAAAAAAAAACAAXwCAABhcmNoaXZlL21vZGVscy9tb2RlbC5q"
    "c29uUEsBAhQDFAAAAAgAAAAhAOhN2aBNAgAAKQYAACMAAAAAAAAAAAAAAIABzQcAAGFyY2hpdmUvZGF0YS9zYW1wbGVf"
    "aW5wdXRzL21vZGVsLnB0UEsBAhQDFAAAAAgAAAAhADBcNCgFAAAAAwAAABYAAAAAAAAAAAAAAIABWwoAAGFyY2hpdmUv"
    "YXJjaGl2ZV9mb3JtYXRQSwECFAMUAAAACAAAACEAId/b9AMAAAABAAAAFwAAAAAAAAAAAAAAgAGUCgAAYXJjaGl2ZS9h"
    "cmNoaXZlX3ZlcnNpb25QSwECFAMUAAAACAAAACEAlGoQKAQAAAACAAAAFQAAAAAAAAAAAAAAgAHMCgAAYXJjaGl2ZS8u"
    "ZGF0YS92ZXJzaW9uUEsBAhQDFAAAAAgAAAAhAIU94xkIAAAABgAAABEAAAAAAAAAAAAAAIABAwsAAGFyY2hpdmUvYnl0"
    "ZW9yZGVyUEsBAhQDFAAAAAgAAAAhAKLChj8jAAAAKAAAAB4AAAAAAAAAAAAAAIABOgsAAGFyY2hpdmUvLmRhdGEvc2Vy"
    "aWFsaXphdGlvbl9pZFBLBQYAAAAADAAMAIwDAACZCwAAAAA=";

const char* const eval_archive =
    "UEsDBBQAAAAIAAAAIQDSRyAIKQAAACQAAAAdAAAAYXJjaGl2ZS9kYXRhL3dlaWdodHMvd2VpZ2h0XzABJADb/+ijjbsT"
    "k54+fkvzvsmL2b6xtGO+U4kePkBrO7x6Yeo+Qt1RvVBLAwQUAAAACAAAACEABUfFqQ8AAAAMAAAAHQAAAGFyY2hpdmUv"
    "ZGF0YS93ZWlnaHRzL3dlaWdodF8xu1QgYzdvtdG+V9kv9gIAUEsDBBQAAAAIAAAAIQBvxtV7BQAAAAwAAAAdAAAAYXJj"
    "aGl2ZS9kYXRhL3dlaWdodHMvd2VpZ2h0XzJjYEAAAFBLAwQUAAAACAAAACEA1EDQIuIAAABjAwAALgAAAGFyY2hpdmUv"
    "ZGF0YS93ZWlnaHRzL21vZGVsX3dlaWdodHNfY29uZmlnLmpzb27FkFFLAzEQhP/KkecirT4U/CsiYb3sXRdzSdxNWuuR"
    "/26Ss4pCEYTDt8xkmEm+WfXeDTSq+25WlhwC35yQxkNsToB40A4mLEotvt6qTadIdACGqfiRExYnCepA/bOt2QGsVDOi"
    "E896wgitz8RzqPf7cif0hlLOD7MC0eTq4l3edN/kYwkyviRiFD0ymK9Bg0fqsdV+tKo+pPY4Z/C1aJeszXUpMpnftnZt"
    "S6JnGFH7YRBcGHwmtrXLwtmnqva5yQXZE4FcBbZbFdiKhP6GBI5Y81dx3P7Acfn6ijwubf8AJOd3UEsDBBQAAAAIAAAA"
    "IQBu8Iq3EAAAAA4AAAAyAAAAYXJjaGl2ZS9kYXRhL2NvbnN0YW50cy9tb2RlbF9jb25zdGFudHNfY29uZmlnLmpzb26r"
    "VkrOz0vLTFeyUqiurQUAUEsDBBQAAAAIAAAAIQDsGsm5wwMAAPwPAAAZAAAAYXJjaGl2ZS9tb2RlbHMvbW9kZWwuanNv"
    "bu1XTW/bOBD9K4EubQFDWKcFstighz0VBYoctrklBkFLI4stRar8SO0N8t93ZkjZcmrFTtBiLz1ZJIePM28eh+P7YuVk"
    "34rO1lFD8dfZfZrgL2X6GDx+3twX0osAxlvHK0Z2ZFz0QisD0onvoFZtKB4eZmdHbZdK+ictl0LegZMreNJqjauL2Vlh"
    "YzjmZjo42xtbQ7YO0q0gkEWwrmpL2/tS4v7Sx2V5nXBwx5iHAdKDbmgNEfioaR/R6KsyNQ7nHM2wZkML7jjEPhk7qBND"
    "x0hy3B0EWcsg07LJKRc+yOorWX4SgoISYjYTopPKCFFeWeU35CPzIxqTIcX8EuFaWwvksnKqx/WSjyK6vGhtL7wyK8RP"
    "PgkHITrabqLWlIWxf0TLZC5S8soaGhl1mMoHzx1nM9ExlZKs4qMoh2R/GJG1fjre9mo8O897En9xqi+3Kwlvln9SSowp"
    "E5IfkvIpnfpIIDmY+eUyKh0QvYmmCsoagUJIuikHf5+rl2EfhZlN76SOfKPvf0gMzdVh09PWC9zh1b+wo1EZsng71Jhh"
    "SNAOvkXlwAushpSH4CLgdA13qkplMqMWVR+TJmtYZ3cpKB+cqo+dlbLrkTu838I2jYcwyCRZ/EFYWm5QARQCjfbFclqE"
    "vzCkF8WwK2ov97+R2v9vAayPOA7rPt1P+sCLR4Pi86ZbWv36lb+4eDU7661XQd3B+2tOBB4FK3A8ekPet+nwkR/nDw+n"
    "aPVnEfMzxEr19jdTpzCVC9tvso6SxdCbjlZHtX+YXVqrH03jAzPxuAwxVREd6IRdfjmA2Ggr907iBbUyElESEdx9CN9D"
    "laPtpcMHK0DK1vD6T/YPVNaHHWL/qSv3WusTcVMf8RTqqAlfxqaZABw1n1S12XCLNCzRMeC88shuyA9LQo4ezVNnNkaf"
    "7pXHHf2YTgZK0ycgbXshhCO/c/tTSa3F8O8GQZtv3K0Uh7PJJz9qvhYscnaMdt7MMchbvgW3OL4tcr/jyxB7jXMznKss"
    "3sB1SAZ0M/J0q3TtIIHdskO/Ail1T3t7t1M/7FswXYf9qFUVDrhxs5hygsAWReJvirHnekdwjXXfpasFSoCVyIlB8SyS"
    "5HJS9bYxHaeWC9PjBpkUEhwAHcSINXMuGgW63l14/D8CWAVI6NYk8aH0qIBxfXLSYPnCQLDoYUMdUmeGJZl/O1QNFhAq"
    "ZnS6XOcRO8TlpGqhk3vwnfzCuv6TdijD3+d8Flop9M6l0K//+fvj1cerD8Vi24bvYIrzcv6unBMRq4i0eXSxhkTnf1BL"
    "AwQUAAAACAAAACEA6E3ZoE0CAAApBgAAIwAAAGFyY2hpdmUvZGF0YS9zYW1wbGVfaW5wdXRzL21vZGVsLnB0pVS/b9NA"
    "FD7bjRMMpD9UqaFDNiAV4NpO7CQgiGQhLx5Ig6giFst1jmDVjXv2JahISJVQI/E3ILGw8B/wJzAimGFigYmBpSN3cXFt"
    "t00KPOl0sv2+733v/L1rm9wcAIUCOBELYAnYgfPUHcH1no1tcXfbM/QieJyKfdbBPskSrSF2vVCwArg1dL2eheEg9ANr"
    "pAgIVCrdPGEMSabdh4iJIILh+TZ+GL0UENtlSI6EuC5Hdmd3iOZMHqPchglM1uTGiDc5kxmj/CvH8T0POtj1B6HwIOjB"
    "APbuuw4WUGGtgy5gJHTQxQN06QW6PEZFsW3mC4d74uu3hJau9pktr4BS3LL4xA92bGyNYBCSQoa+nOk8Cpmyv//55SUV"
    "z0xlXwX1Y/ajs7Bsz+0PduAAG3r11AIzQqtRAa1n6AdLSrBTBSyCVixgaw9Dnx6dod/5l7p/wnMx9iDVcHD32xWeVOGn"
    "aiiCeylXrUuGfvs/BACw3zptUUVXl76ulUjN0lRF8+BGrCj+2dfPK6kq0Eqf3vQfzT7/MlCODTBpPoSBSxzw3KZettye"
    "oYt/eRayWlcacrOpynJDrWm1qqRoktqQqtVmU6orkirXtVpD1qjKzXfX9ArRUZmoZKjYWGdyQBZOKM/eA1l0cgBWUshf"
    "CXRmpLIkSROvpkg2GDBlcrI8SSMupng+J3jiAcjCk64ppuCbLMh4N4tN+mA+hf2ewJ7Rf/L3lFPgDgdmGKdt8vzNo+wy"
    "dytG5jP7RybaD7loJ7jJpw+56Dm6wXJ8hMlP8qPc31BLAwQUAAAACAAAACEAMFw0KAUAAAADAAAAFgAAAGFyY2hpdmUv"
    "YXJjaGl2ZV9mb3JtYXQrKDECAFBLAwQUAAAACAAAACEAId/b9AMAAAABAAAAFwAAAGFyY2hpdmUvYXJjaGl2ZV92ZXJz"
    "aW9uMwAAUEsDBBQAAAAIAAAAIQCUahAoBAAAAAIAAAAVAAAAYXJjaGl2ZS8uZGF0YS92ZXJzaW9uM+MCAFBLAwQUAAAA"
    "CAAAACEAhT3jGQgAAAAGAAAAEQAAAGFyY2hpdmUvYnl0ZW9yZGVyy8ksKclJBQBQSwMEFAAAAAgAAAAhAAfi8JsiAAAA"
    "KAAAAB4AAABhcmNoaXZlLy5kYXRhL3NlcmlhbGl6YXRpb25faWQFwQkBADAMAjFLtwJ9/Btbwlt1Sj7nJF4vuEcOJaYp"
    "b8QHUEsBAhQDFAAAAAgAAAAhANJHIAgpAAAAJAAAAB0AAAAAAAAAAAAAAIABAAAAAGFyY2hpdmUvZGF0YS93ZWlnaHRz"
    "L3dlaWdodF8wUEsBAhQDFAAAAAgAAAAhAAVHxakPAAAADAAAAB0AAAAAAAAAAAAAAIABZAAAAGFyY2hpdmUvZGF0YS93"
    "ZWlnaHRzL3dlaWdodF8xUEsBAhQDFAAAAAgAAAAhAG/G1XsFAAAADAAAAB0AAAAAAAAAAAAAAIABrgAAAGFyY2hpdmUv"
    "ZGF0YS93ZWlnaHRzL3dlaWdodF8yUEsBAhQDFAAAAAgAAAAhANRA0CLiAAAAYwMAAC4AAAAAAAAAAAAAAIAB7gAAAGFy"
    "Y2hpdmUvZGF0YS93ZWlnaHRzL21vZGVsX3dlaWdodHNfY29uZmlnLmpzb25QSwECFAMUAAAACAAAACEAbvCKtxAAAAAO"
    "AAAAMgAAAAAAAAAAAAAAgAEcAgAAYXJjaGl2ZS9kYXRhL2NvbnN0YW50cy9tb2RlbF9jb25zdGFudHNfY29uZmlnLmpz"
    "b25QSwECFAMUAAAACAAAACEA7BrJucMDAAD8DwAAGQAAAAAAAAAAAAAAgAF8AgAAYXJjaGl2ZS9tb2RlbHMvbW9kZWwu"
    "anNvblBLAQIUAxQAAAAIAAAAIQDoTdmgTQIAACkGAAAjAAAAAAAAAAAAAACAAXYGAABhcmNoaXZlL2RhdGEvc2FtcGxl"
    "X2lucHV0cy9tb2RlbC5wdFBLAQIUAxQAAAAIAAAAIQAwXDQoBQAAAAMAAAAWAAAAAAAAAAAAAACAAQQJAABhcmNoaXZl"
    "L2FyY2hpdmVfZm9ybWF0UEsBAhQDFAAAAAgAAAAhACHf2/QDAAAAAQAAABcAAAAAAAAAAAAAAIABPQkAAGFyY2hpdmUv"
    "YXJjaGl2ZV92ZXJzaW9uUEsBAhQDFAAAAAgAAAAhAJRqECgEAAAAAgAAABUAAAAAAAAAAAAAAIABdQkAAGFyY2hpdmUv"
    "LmRhdGEvdmVyc2lvblBLAQIUAxQAAAAIAAAAIQCFPeMZCAAAAAYAAAARAAAAAAAAAAAAAACAAawJAABhcmNoaXZlL2J5"
    "dGVvcmRlclBLAQIUAxQAAAAIAAAAIQAH4vCbIgAAACgAAAAeAAAAAAAAAAAAAACAAeMJAABhcmNoaXZlLy5kYXRhL3Nl"
    "cmlhbGl6YXRpb25faWRQSwUGAAAAAAwADACMAwAAQQoAAAAA";

void write_base64(const char* path, std::string_view text) {
  const std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::ofstream file(path, std::ios::binary);
  unsigned bits = 0;
  int count = 0;
  for (const char letter : text.substr(0, text.find('='))) {
    bits = bits << 6 | digits.find(letter);
    if ((count += 6) >= 8) file.put(static_cast<char>(bits >> (count -= 8)));
  }
}

ExportedModule load_both() {
  const LoadExportedOptions options{.check_guards = false, .eval_archive = "eval.pt2"};
  return load_exported("model.pt2", options);
}

struct Regressor : Module {
  ExportedModule net = register_module("net", load_both());

  Output training_step(const Batch& batch, Step&) override {
    auto [x, y] = batch.tensors<2>();
    return torch::mse_loss(net(x), y);
  }
  void configure_optimizers(Optimizers& optimizers) override {
    optimizers.add<torch::optim::SGD>(parameters(), 0.1);
  }
};

int main() {
  write_base64("model.pt2", training_archive);
  write_base64("eval.pt2", eval_archive);
  seed_everything(0);
  const torch::Tensor x = torch::randn({64, 3});

  Regressor model;
  ExportedModule net = model.net;
  EXPECT(net->is_training() && !net(x).equal(net(x)));
  Trainer({.max_epochs = 5})
      .fit(model, DataLoader(TensorDataset({x, torch::full({64, 3}, 5.0)}), {.batch_size = 8}));

  net->eval();
  const auto parameters = net->named_parameters();
  const torch::Tensor y = torch::linear(x - net->named_buffers()["average"],
                                        parameters["linear.weight"], parameters["linear.bias"]);
  EXPECT(std::abs(y.mean().item<double>() - 5) < 0.5);
  EXPECT(net->forward(x).allclose(y));
  EXPECT(net->call(x).tensor().allclose(y));
  EXPECT(net->call(list({x})).tensor().allclose(y));
  EXPECT(net->call(dict({{"x", x}})).tensor().allclose(y));
  EXPECT(is_refused([&] { net(torch::ones({2, 4})); }));

  save_weights(net, "tuned.safetensors");
  EXPECT(is_refused([] { load_exported("tuned.safetensors"); }));
  ExportedModule fresh = load_both();
  load_weights(fresh, "tuned.safetensors");
  torch::nn::Sequential stack(fresh, torch::nn::Identity());
  stack->eval();
  EXPECT(stack->forward(x).allclose(y));

  const auto copy = std::dynamic_pointer_cast<ExportedModuleImpl>(net->clone());
  copy->to(torch::kDouble);
  EXPECT(copy->forward(x.to(torch::kDouble)).to(torch::kFloat).allclose(y));
  copy->to(torch::kCPU, torch::kFloat);
  copy->to(torch::Device(torch::kCPU));
  EXPECT(copy->forward(x).allclose(y));
  EXPECT(load_exported("model.pt2")(x).sizes() == x.sizes());
}
