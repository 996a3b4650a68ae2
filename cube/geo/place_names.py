"""What people call the regions in `outlines.geojson`."""

import re
import unicodedata

# A Chinese province's full name ends in 省. Others are listed whole: 吉林市 is only a city.
_PROVINCES = {
    "anhui": "安徽",
    "fujian": "福建",
    "gansu": "甘肃",
    "guangdong": "广东",
    "guizhou": "贵州",
    "hainan": "海南",
    "hebei": "河北",
    "heilongjiang": "黑龙江",
    "henan": "河南",
    "hubei": "湖北",
    "hunan": "湖南",
    "jiangsu": "江苏",
    "jiangxi": "江西",
    "jilin": "吉林",
    "liaoning": "辽宁",
    "qinghai": "青海",
    "shaanxi": "陕西",
    "shandong": "山东",
    "shanxi": "山西",
    "sichuan": "四川",
    "taiwan": "台湾",
    "yunnan": "云南",
    "zhejiang": "浙江",
}
_OTHERS = {
    "beijing": ("北京", "北京市"),
    "chongqing": ("重庆", "重庆市"),
    "shanghai": ("上海", "上海市"),
    "tianjin": ("天津", "天津市"),
    "guangxi": ("广西", "广西壮族自治区"),
    "inner-mongolia": ("内蒙古", "内蒙古自治区", "neimenggu", "neimongol"),
    "ningxia": ("宁夏", "宁夏回族自治区"),
    "xinjiang": ("新疆", "新疆维吾尔自治区"),
    "xizang": ("西藏", "西藏自治区", "tibet"),
    "hong-kong": ("香港", "香港特别行政区", "xianggang"),
    "macau": ("澳门", "澳门特别行政区", "aomen", "macao"),
}


def standard_name(text: str) -> str | None:
    """The outline's name for `Jilin Province`, `吉林省` or `nei menggu`; None for other text."""
    typed = re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", text).lower())
    for name, chinese in _PROVINCES.items():
        if typed in (name, f"{name}province", f"{name}sheng", chinese, f"{chinese}省"):
            return name
    for name, spellings in _OTHERS.items():
        if typed in (name.replace("-", ""), *spellings):
            return name
    return None
